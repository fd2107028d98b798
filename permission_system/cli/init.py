from pathlib import Path
from string import Template

import click

from permission_forwarding.files import private_dir
from permission_system import config
from permission_system.policy import find_project
from permission_system.policy.files import PRESETS, PROJECT_FILE
from permission_system.text import one_line

_USER_HEADING = "Your rules. They follow the preset's, and the last one that matches wins."
_PROJECT_HEADING = (
    "This project's rules, which follow the user's own. Until `permission-system trust`, they can only tighten."
)
_POLICY = Template("""\
// $heading
// Try a command with `permission-system check 'git push'`; find mistakes with `permission-system lint`.
{
$extends  "effects": {
    // "check": "allow",
    // "publish": "ask"
  },
  "permission": {
    "bash": {
      // "make docs": "allow",
      // "make deploy *": "deny"
    }
  }
}
""")
_WHAT_IT_DOES = {
    "starter": "Reading is allowed, losing work asks, and secret files are denied. Your agent's host decides the rest.",
    "develop": "Reading, editing, checks and running code are allowed. Installing, publishing and losing work ask.\n"
    "This lets an agent run any code as you, and no rule reaches inside that code. To contain it, switch on your "
    "host's sandbox: /sandbox in Claude Code, --sandbox in Codex and Gemini CLI.",
    "strict": "Reading the project is allowed, and secret files are denied. Everything else asks, in any mode of the "
    "host.",
}


@click.command("init")
@click.option("--preset", type=click.Choice(PRESETS), help="The preset to extend. For your own file: starter.")
@click.option("--project", is_flag=True, help="Start this project's policy instead of your own.")
def command(preset: str | None, project: bool) -> None:
    """Write a short policy file that extends a preset."""
    if project:
        path = Path(find_project("."), PROJECT_FILE)
        path.parent.mkdir(exist_ok=True)
    else:
        path = private_dir(config.config_dir()) / "policy.json"
        preset = preset or "starter"
    extends = f'  "extends": "{preset}",\n' if preset else ""
    create(path, _POLICY.substitute(heading=_PROJECT_HEADING if project else _USER_HEADING, extends=extends))
    if preset:
        click.echo(_WHAT_IT_DOES[preset])


def create(path: Path, text: str) -> None:
    """Write a new policy file, never over an old one."""
    if (renamed := path.with_suffix(".jsonc")).exists():
        path = renamed
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise click.ClickException(one_line(f"{path} already exists. Move it away to start again.")) from None
    click.echo(one_line(f"Wrote {path}"))
