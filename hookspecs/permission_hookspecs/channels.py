"""The names of the built-in channels. A broadcast's hook has the same name, with `_` for `:`."""

import re

READY = "permissions:ready"
UI_PROMPT = "permissions:ui_prompt"
DECISION = "permissions:decision"
LEFT_TO_HOST = "permissions:left_to_host"
RESUMABLE = "permissions:resumable"
PROMPT_OPENED = "prompts:opened"
PROMPT_CLOSED = "prompts:closed"
FORM_PUBLISHED = "forms:published"
FORM_CLOSED = "forms:closed"
MESSAGE_ADMISSION = "steering:message_admission"
SESSION_STARTED = "sessions:started"
SESSION_ENDED = "sessions:ended"
TURN_STARTED = "turns:started"
TURN_ENDED = "turns:ended"

# These reach the listeners of other processes too.
EVERYWHERE = (
    *(UI_PROMPT, DECISION, LEFT_TO_HOST, RESUMABLE),
    *(PROMPT_OPENED, PROMPT_CLOSED, FORM_PUBLISHED, FORM_CLOSED, MESSAGE_ADMISSION),
    *(SESSION_STARTED, SESSION_ENDED, TURN_STARTED, TURN_ENDED),
)
# These have hooks. `RESUMABLE` happens where a prompt is answered, so it comes only by the stream across processes.
BROADCASTS = (READY, *(channel for channel in EVERYWHERE if channel != RESUMABLE))

# Only the stream across processes has these, for programs that keep a list on display. They have no hook.
PROMPT_CHANGED = "prompts:changed"
FORM_CHANGED = "forms:changed"
SESSION_CHANGED = "sessions:changed"
GRANTS_CHANGED = "grants:changed"
AWAY_CHANGED = "inbox:away_changed"
MESSAGE_QUEUED = "steering:message_queued"
CHANGES = (PROMPT_CHANGED, FORM_CHANGED, SESSION_CHANGED, GRANTS_CHANGED, AWAY_CHANGED, MESSAGE_QUEUED)

RPC_CHECK = "permissions:rpc:check"
RPC_PROMPT = "permissions:rpc:prompt"

BUILT_IN = (*BROADCASTS, RESUMABLE, *CHANGES, RPC_CHECK, RPC_PROMPT)


def hook_name(channel: str) -> str:
    return channel.replace(":", "_")


def reply_channel(channel: str, request_id: str) -> str:
    return f"{channel}:reply:{request_id}"


def misspelling_of(channel: str) -> str | None:
    """The built-in channel that this one was meant to be: both its prefix and the rest must be nearly the same."""
    name, reply, request_id = channel.partition(":reply:")
    if name in BUILT_IN or name.rpartition(":")[0] in BUILT_IN:
        return None
    from difflib import get_close_matches

    prefix, *rest = re.split(":" if ":" in name else r"[\W_]", name.strip().lower(), maxsplit=1)
    candidates = {}
    for built_in in BUILT_IN:
        its_prefix, _, its_rest = built_in.partition(":")
        if abs(len(prefix) - len(its_prefix)) <= 1 and get_close_matches(prefix, [its_prefix], cutoff=0.8):
            candidates[its_rest] = built_in
    closest = get_close_matches("".join(rest), list(candidates), cutoff=0.7)
    return candidates[closest[0]] + reply + request_id if closest else None
