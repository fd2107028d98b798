"""Channel names. A broadcast's hook has the same name, with `_` for `:`."""

READY = "permissions:ready"
UI_PROMPT = "permissions:ui_prompt"
DECISION = "permissions:decision"
PROMPT_OPENED = "prompts:opened"
PROMPT_CLOSED = "prompts:closed"
FORM_PUBLISHED = "forms:published"
FORM_CLOSED = "forms:closed"
MESSAGE_ADMISSION = "steering:message_admission"

BROADCASTS = (READY, UI_PROMPT, DECISION, PROMPT_OPENED, PROMPT_CLOSED, FORM_PUBLISHED, FORM_CLOSED, MESSAGE_ADMISSION)

RPC_CHECK = "permissions:rpc:check"
RPC_PROMPT = "permissions:rpc:prompt"


def hook_name(channel: str) -> str:
    return channel.replace(":", "_")


def reply_channel(channel: str, request_id: str) -> str:
    return f"{channel}:reply:{request_id}"
