"""A service that adds up how long agents wait for you in each project, and a command that shows the sums.

Install it beside permission-system with `pip install docs/examples/timekeeper`, keep `permission-system serve`
running, and later run `permission-system waited`.
"""

from collections.abc import Callable

import click

from permission_system import PermissionSystem, PromptClosed, Service, hookimpl

NAME = "timekeeper"


def keep_time(service: Service) -> None:
    """Each sum is saved together with the place in the stream, so no prompt counts twice or is missed."""
    for event in service.events("prompts:closed"):
        prompt = service.prompt(event.payload.prompt_id) if isinstance(event.payload, PromptClosed) else None
        if prompt and prompt.closed:
            project = repr(prompt.project)[-500:]  # a key is printable, and has at most 500 characters
            count, seconds = service.state.get(project, (0, 0))
            service.state[project] = (count + 1, seconds + prompt.closed - prompt.created)


@click.command()
@click.option("--reset", is_flag=True, help="Start again from nothing.")
def waited(reset: bool) -> None:
    """Show how long agents have waited for you."""
    with PermissionSystem() as system:
        state = system.services.state(NAME)
        if reset:
            state.clear()
        for project, (count, seconds) in state.items():
            click.echo(f"{count:5} prompts {seconds:8.0f} s  {project}")


@hookimpl
def register_services(register: Callable[..., None]) -> None:
    register(NAME, keep_time)


@hookimpl
def register_commands(register: Callable[[click.Command], None]) -> None:
    register(waited)
