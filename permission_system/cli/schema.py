import json

import click


@click.command("schema")
def command() -> None:
    """Print the JSON Schema of a policy file, for editors."""
    from permission_system.policy.models import PolicyFile

    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", **PolicyFile.model_json_schema()}
    click.echo(json.dumps(schema | {"allowComments": True, "allowTrailingCommas": True}, indent=2))
