"""A person who answers at once."""

from contextlib import contextmanager

from permission_system import Answer, PermissionSystem


@contextmanager
def approving():
    """Allows each prompt of any process through the inbox. Yields the list of those that it has answered."""
    answered = []

    def answer(event):
        answered.append(prompt := system.inbox.get(event.prompt_id))
        system.inbox.answer(prompt.identity, Answer.allow(), by="ada")

    with PermissionSystem(installed_plugins=False) as system:
        system.events.on("prompts:opened", answer, everywhere=True)
        yield answered
