"""How much of a command a grant is offered for."""

import re

from permission_system.policy.shell.usage import Given, parse, program_of, usage_of

_WORD = re.compile(r"[A-Za-z][\w:-]*")


def command_prefix(command: str) -> str | None:
    """The program with its subcommands, or None where only the exact command is safe to offer."""
    words = command.split(" ")
    call = parse(usage_of(program_of(words[0])), words)
    usage, traits = call.usage, call.usage.traits
    if traits & {"exact", "interpreter"} or not words[0] or "=" in words[0] or words[0].startswith(("#", ">", "<")):
        return None
    if any(map(_changes_its_nature, call.options)):
        return None
    if call.subcommands or "subcommands" in traits:
        leading = words[1 : 1 + len(call.subcommands)]
        is_plain = call.subcommands and leading == call.subcommands and _WORD.fullmatch(leading[0])
        return " ".join([words[0], *leading]) if is_plain else None
    if usage.roles[usage.repeated] != "any":
        return words[0]
    # Of an unknown program, a first word may well be a subcommand, and an option may come ahead of one.
    if len(words) == 1 or words[1].startswith("-"):
        return None
    return " ".join(words[:2]) if _WORD.fullmatch(words[1]) else words[0]


def _changes_its_nature(given: Given) -> bool:
    """An option that makes the command write, or run something else."""
    uses = {given.option.operand_role, *given.option.roles} if given.option else set()
    return bool(uses & {"command", "code", "program", "output", "rewrite", "remove"})
