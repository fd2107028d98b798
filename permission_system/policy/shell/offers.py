"""How much of a command a grant is offered for."""

import re

from permission_system.policy.effects.entries import FindProgram
from permission_system.policy.shell.limits import MAX_DEPTH
from permission_system.policy.shell.usage import Given, Invocation, invocation_of

_WORD = re.compile(r"[A-Za-z][\w:-]*")


def command_prefix(command: str, find_added: FindProgram, *, depends_on_line: bool = False) -> str | None:
    """The program with its runners and subcommands, or None where only the exact command is safe to offer.

    A command that depends on the rest of its line has one only if that is for an expansion, and not for its code.
    """
    if depends_on_line and "$" not in command:
        return None
    words = command.split(" ")
    start = 0
    for _ in range(MAX_DEPTH):
        own = words[start:]
        if not own[0] or "=" in own[0] or own[0].startswith(("#", ">", "<")):
            return None
        call = invocation_of(own, find_added)
        if not _only_runs_its_rest(call, own):
            length = 0 if depends_on_line and "sql" in call.usage.traits else _length_of_name(call, own)
            prefix = " ".join(words[: start + length])
            return prefix if length and "$" not in prefix else None
        start = len(words) - len(call.rest)
    return None


def _only_runs_its_rest(call: Invocation, words: list[str]) -> bool:
    """Whether it is a runner, such as `uv run`, and the command that it runs is plain to see."""
    is_runner = "runner" in call.usage.traits and not call.usage.traits & {"exact", "remote"}
    return is_runner and bool(call.rest) and not call.ambiguous and words[-len(call.rest) :] == list(call.rest)


def _length_of_name(call: Invocation, words: list[str]) -> int:
    """How many words name the program and its subcommands; 0 if that is not certain."""
    usage, traits = call.usage, call.usage.traits
    if traits & {"exact", "interpreter"} or any(map(_changes_its_nature, call.options)):
        return 0
    if call.subcommands or "subcommands" in traits:
        is_in_doubt = any(at < len(call.subcommands) for at, _ in call.ambiguous)
        is_plain = call.subcommands and not is_in_doubt and _WORD.fullmatch(call.subcommands[0])
        return call.operands_at if is_plain else 0
    if usage.roles[usage.repeated] != "any" or usage.effect in ("read", "edit", "check"):
        return 1
    # Of an unknown program, a first word may well be a subcommand, and an option may come ahead of one.
    if len(words) == 1 or words[1].startswith("-"):
        return 0
    return 2 if _WORD.fullmatch(words[1]) else 1


def _changes_its_nature(given: Given) -> bool:
    """An option that makes the command write, or run something else."""
    uses = {given.option.operand_role, *given.option.roles} if given.option else set()
    return bool(uses & {"command", "code", "program", "output", "rewrite", "remove"})
