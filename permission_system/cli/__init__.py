"""The command line. Each command is the `command` of its own module, imported only when it runs."""

import keyword
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import click

from permission_system.errors import PermissionSystemError
from permission_system.text import visible

SECTIONS = {
    "Gate agents": ["run", "exec", "install", "uninstall", "doctor", "hook"],
    "Write a policy": ["init", "check", "lint", "trust", "import", "schema", "replay", "suggest"],
    "Answer": ["inbox", "answer", "grants", "serve", "tokens"],
    "Steer": ["sessions", "steer", "stop", "send"],
    "Inspect": ["log", "plugins"],
}


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for names in SECTIONS.values() for name in names]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        module = f"{cmd_name}_" if keyword.iskeyword(cmd_name) else cmd_name
        command: click.Command = import_module(f"{__name__}.{module}").command
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        try:
            return super().resolve_command(ctx, args)
        except click.NoSuchCommand as error:
            raise click.NoSuchCommand(error.command_name, possibilities=self.list_commands(ctx), ctx=ctx) from None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in SECTIONS.items():
            commands = {name: self.get_command(ctx, name) for name in names}
            with formatter.section(title):
                formatter.write_dl([(name, found.get_short_help_str(66)) for name, found in commands.items() if found])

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


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="permission-system")
def cli() -> None:
    """One policy, one inbox and one event stream for every agent you run."""
