"""The command line. Each section of `--help` has a module or two, imported only when one of its commands runs.

A command imports what is slow inside its function, so that its neighbours do not pay for it.
"""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any

import click

from permission_system.cli.common import working
from permission_system.errors import PermissionSystemError
from permission_system.text import visible

if TYPE_CHECKING:
    from permission_system.plugin_manager.extensions import ExtensionPoint

# Section, module, commands. The command `run` is the function `run_command`.
SECTIONS = {
    "Gate agents": {"running": "run exec", "mcp": "mcp", "hosts": "install uninstall doctor hook"},
    "Write a policy": {"policy": "init check lint trust schema", "importing": "import replay suggest"},
    "Answer": {"answer": "inbox answer away grants", "serve": "serve tokens", "chat": "chat", "service": "service"},
    "Steer": {"steer": "sessions steer stop send"},
    "Inspect": {"log": "log", "events": "events", "inspect": "plugins"},
}
BUILT_IN = {name: module for each in SECTIONS.values() for module, names in each.items() for name in names.split()}


@cache
def plugin_commands() -> "ExtensionPoint[click.Command]":
    from permission_system.plugin_manager.extensions import ExtensionPoint

    def accept(command: object) -> dict[str, click.Command]:
        if not isinstance(command, click.Command):
            raise TypeError(f"register() takes a click.Command, not {command!r}")
        if not command.name or not re.fullmatch(r"\w[\w.:-]*", command.name):
            raise ValueError(f"{command.name!r} cannot be typed as a command")
        if command.name in BUILT_IN:
            raise ValueError(f"{command.name!r} is built in")
        return {command.name: command}

    return ExtensionPoint("register_commands", accept)


class CommandLine(click.Group):
    """The `permission-system` command. It looks at plugins only for `--help`, and for a name that is not built in."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*BUILT_IN, *plugin_commands().added().items]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in BUILT_IN:
            return plugin_commands().find(cmd_name)
        command: click.Command = getattr(import_module(f"{__name__}.{BUILT_IN[cmd_name]}"), f"{cmd_name}_command")
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        try:
            return super().resolve_command(ctx, args)
        except click.NoSuchCommand as error:
            raise click.NoSuchCommand(error.command_name, possibilities=self.list_commands(ctx), ctx=ctx) from None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections = {title: " ".join(modules.values()).split() for title, modules in SECTIONS.items()}
        for title, names in (sections | {"From plugins": sorted(working(plugin_commands()))}).items():
            commands = {name: self.get_command(ctx, name) for name in names}
            if rows := [
                (name, each.get_short_help_str(66)) for name, each in commands.items() if each and not each.hidden
            ]:
                with formatter.section(title):
                    formatter.write_dl(rows)

    def invoke(self, ctx: click.Context) -> Any:
        with _as_click_errors():
            return super().invoke(ctx)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _as_click_errors():  # `--help` prints from here
            return super().parse_args(ctx, args)


@contextmanager
def _as_click_errors() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise  # click ends quietly when the reader has gone
    except (PermissionSystemError, OSError) as error:
        try:
            sys.stdout.flush()
        except OSError:  # or Python would try again as it exits, and report the failure a second time
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise click.ClickException(visible(str(error))) from error


@click.group(cls=CommandLine, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="permission-system")
def cli() -> None:
    """One policy, one inbox and one event stream for every agent you run.

    Your policy allows, denies or asks about each tool call that an agent makes. A call that it asks about waits as a
    prompt until you answer. For help with one command, run `permission-system COMMAND --help`.

    \b
    Examples:
      permission-system install claude-code    # gate a coding agent
      permission-system check 'git push'       # see what the policy says
      permission-system inbox                  # answer what is waiting
    """
