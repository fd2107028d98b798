import json

import click


@click.command("schema")
def command() -> None:
    """Print the JSON Schema of a policy file, for editors."""
    from permission_system.policy.schema import json_schema

    click.echo(json.dumps(json_schema(), indent=2))
