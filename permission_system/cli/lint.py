import sys

import click

from permission_system.policy import Policy, find_project
from permission_system.policy.lint import lint
from permission_system.text import one_line


@click.command("lint")
@click.argument("files", nargs=-1, metavar="[FILE]...")
def command(files: tuple[str, ...]) -> None:
    """Find rules that never match, never decide or allow too much.

    Without a file, looks at your policy and this project's. Exits 1 if it finds anything.
    """
    project = find_project(".")
    policies = [Policy.load(file) for file in files] or [Policy.discover()]
    problems = [problem for policy in policies for problem in lint(policy.stack(project).layers, project)]
    file = None
    for rule, agent, message in problems:
        if rule.file != file:
            file = rule.file
            click.secho(one_line(file or "the starter policy"), bold=True)
        keys = ([f"agent {agent}"] if agent else []) + [f'"{key}"' for key in rule[:2] if key is not None]
        click.echo(one_line(f"  {' > '.join(keys)} {message}{'' if message.endswith('?') else '.'}"))
    click.echo(f"{len(problems) or 'No'} problem{'' if len(problems) == 1 else 's'} found.")
    sys.exit(bool(problems))
