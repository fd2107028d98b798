from pathlib import Path

import click

from permission_forwarding.files import private_dir
from permission_system import home
from permission_system.policy import find_project
from permission_system.policy.sources import PROJECT_FILE, STARTER_FILE
from permission_system.text import one_line

_PROJECT_POLICY = """\
// This project's rules, which follow the user's own. Until `permission-system trust`, they can only tighten.
{
  "permission": {
    "bash": {
      // "make test": "allow",
      // "make deploy *": "deny"
    }
  }
}
"""


@click.command("init")
@click.option("--project", is_flag=True, help="Start this project's policy instead of your own.")
def command(project: bool) -> None:
    """Write the starter policy to a file that you can edit."""
    if project:
        path = Path(find_project("."), PROJECT_FILE)
        path.parent.mkdir(exist_ok=True)
    else:
        path = private_dir(home.config_dir()) / "policy.json"
    create(path, _PROJECT_POLICY if project else Path(STARTER_FILE).read_text(encoding="utf-8"))


def create(path: Path, text: str) -> None:
    """Write a new policy file, never over an old one."""
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise click.ClickException(one_line(f"{path} already exists. Move it away to start again.")) from None
    click.echo(one_line(f"Wrote {path}"))
