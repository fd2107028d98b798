"""What the text given to a database client does."""

import re

from permission_system.policy.effects import Effect

_QUOTED = re.compile(r"'[^'\\]*+'")
_DESTROYS = re.compile(r"(?i)\b(?:drop\s+\w|truncate\s+\w|delete\s+from\b)")


def sql_effect(text: str) -> Effect:
    return "destroy" if _DESTROYS.search(_QUOTED.sub("''", text)) else "unknown"
