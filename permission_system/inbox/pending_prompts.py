from permission_system.inbox.prompts import OnAnswer, PendingPrompt, open_prompt

__all__ = ["OnAnswer", "PendingPrompt", "open_prompt"]
