"""Presets: the named policies that a file builds on with `extends`. Ours are the files beside this one."""

import json
import os
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from permission_system.plugin_manager.extensions import ExtensionPoint
from permission_system.policy.files import Layer, decode, digest_of, read_bytes
from permission_system.policy.verdict import PolicyError

_OURS = {
    "starter": "Reading is allowed, losing work asks, and secret files are denied. Your agent's host decides the rest.",
    "develop": "Reading, editing, checks and running code are allowed. Installing, publishing and losing work ask.\n"
    "This lets an agent run any code as you, and no rule reaches inside that code. To contain it, switch on your "
    "host's sandbox: /sandbox in Claude Code, --sandbox in Codex and Gemini CLI.",
    "strict": "Reading the project is allowed, and secret files are denied. Everything else asks, in any mode of the "
    "host.",
}
_KEYS = {"$schema", "extends", "permission", "effects"}


class Preset(NamedTuple):
    """A named policy. `description` is what `init` says of it."""

    layer: Layer
    description: str


def register_presets(register: Callable[..., None]) -> None:
    for name, description in _OURS.items():
        register(name, read_bytes(os.path.join(os.path.dirname(__file__), f"{name}.jsonc")).decode(), description)


def preset_from(name: str, policy: Mapping[str, Any] | str, description: str = "") -> dict[str, Preset]:
    """The `register` of `register_presets`. Raises TypeError or ValueError, which names the preset."""
    label = f'the preset "{name}"'
    if not (isinstance(name, str) and re.fullmatch(r"[a-z\d][a-z\d._-]*", name)):
        raise ValueError(f"{label} needs a name of lower-case letters, digits, dots, dashes and underscores")
    if meant := misspelling_of(name):
        raise ValueError(f"{label} would be taken for a misspelling of {meant}")
    try:
        content = (policy if isinstance(policy, str) else json.dumps(policy, default=dict)).encode()
        if name in _OURS:  # the tests check ours, and a plugin is refused the name
            layer = Layer(decode(content, label), "builtin", None, digest_of(content))
        else:
            layer = Layer.parse(content, "builtin", None, label)
    except PolicyError as error:
        raise ValueError(str(error)) from error
    except (TypeError, ValueError) as error:
        raise TypeError(f"{label} holds something that is not JSON: {error}") from error
    if others := sorted(layer.data.keys() - _KEYS):
        raise ValueError(f"{label} has {others[0]}, but a preset takes only extends, permission and effects")
    return {name: Preset(layer, str(description))}


def misspelling_of(name: str) -> str | None:
    """The built-in preset that a name is only a slip away from."""
    if name in _OURS:
        return None
    from difflib import get_close_matches

    return next(iter(get_close_matches(name, _OURS, 1, 0.85)), None)


PRESETS = ExtensionPoint("register_presets", preset_from, __name__)
