"""Hosts that run no command hooks but load JavaScript. Each gets a shim, which relays its events to the hook."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from permission_system.hook.agent_host import AgentHost, HookEvent, HookReply, ObservedResult


class ShimHost(AgentHost):
    """Its shim is `relay.js` and then `NAME.js` from this folder, and speaks in `HookEvent`s and `HookReply`s.

    The two are installed as one file that imports nothing of ours, so it still blocks once our package is gone.
    """

    def own_file(self, handlers: Mapping[str, dict[str, Any]]) -> str:
        relay, shim = (Path(__file__).with_name(f"{name}.js").read_text() for name in ("relay", self.name))
        notice = f"// Written by `permission-system install {self.name}`, which undoes any edit."
        return f"{notice}\n\nconst HANDLERS = {json.dumps(handlers, indent=2)};\n\n{relay}\n{shim}"

    def encode(self, event: HookEvent, reply: HookReply) -> dict[str, Any]:
        return reply._asdict()

    def can_edit(self, call: HookEvent, variables: Mapping[str, str], argv: Sequence[str]) -> bool:
        """A shim says so itself, since the one that is installed may be older than this."""
        return call.takes_edits

    def why_not_run(self, response: object) -> ObservedResult:
        """A shim says how a dialog was answered as soon as it knows, in an `after_batch` event."""
        return ObservedResult("ran" if response == "yes" else "declined" if response == "no" else "refused")
