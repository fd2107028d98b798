def command_prefix(command: str) -> str | None:
    words = command.split()
    return " ".join(words[:2]) if words[:1] == ["git"] else None
