"""A bot's tokens, in an owner-only file, and the people who are paired with it, in the service's state."""

import hashlib
import re
import secrets
import time
from collections.abc import MutableMapping
from contextlib import suppress
from importlib import import_module
from typing import Any

from pydantic import Field

from permission_forwarding.files import private_dir, write_atomically
from permission_hookspecs import WireModel
from permission_hookspecs.tenants import Tenants
from permission_system.errors import PermissionSystemError, Refusal, needs_extra
from permission_system.plugins.chat import account_file
from permission_system.plugins.chat.messages import Incoming, Messenger

CODE_SECONDS = 600
GUESSES_EACH, GUESSES_IN_ALL = 3, 60  # so that one stranger can neither guess a code nor use it up

_NAME = re.compile(r"\w[\w.@+-]{0,63}")
_CODE_LETTERS = "ABCDEFGHJKLMNPQRSTUVWXYZ23456789"
_CODE = re.compile(r"(?<![\w-])[A-Z0-9]{5}-[A-Z0-9]{5}(?![\w-])", re.IGNORECASE | re.ASCII)


class DamagedAccount(PermissionSystemError):
    """The file with a bot's tokens cannot be read."""


class Account(WireModel):
    """One bot. Its tokens go to the address that they were stored with, which no setting can change."""

    tokens: tuple[str, ...] = Field(repr=False)
    api_url: str
    bot_id: str
    bot_name: str


def load_account(service: str) -> Account | None:
    path = account_file(service)
    try:
        return Account.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        return None
    except ValueError:  # its text would quote the tokens
        fix = f"permission-system chat setup {service} --new-token"
        raise DamagedAccount(f"{path} is damaged. To write it again, run: {fix}") from None


def save_account(service: str, account: Account) -> None:
    private_dir(account_file(service).parent)
    write_atomically(account_file(service), account.model_dump_json().encode())


def messenger_class(service: str) -> type[Messenger]:
    with needs_extra(service):
        found: type[Messenger] = getattr(import_module(f"{__package__}.{service}"), service.title())
    return found


class Person(WireModel):
    """A pairing: the log's `name` for one `user` of a chat service, and their private conversation with the bot."""

    name: str
    user: str
    conversation: str
    paired: float
    tenants: Tenants = None


class Invitation(WireModel):
    """A pairing code that has not been used. `guesses` counts the wrong codes from each user since it was made."""

    name: str
    digest: str
    expires: float
    tenants: Tenants = None
    guesses: dict[str, int] = Field(default_factory=dict)


class Pairings:
    """The people of one bot. The `chat` commands change them too, so they are read afresh each time."""

    def __init__(self, state: MutableMapping[str, Any]) -> None:
        self._state = state

    def people(self) -> list[Person]:
        return [Person.model_validate(each) for each in self._under("person:")]

    def invitations(self) -> list[Invitation]:
        found = map(Invitation.model_validate, self._under("invitation:"))
        return [each for each in found if each.expires > time.time()]

    def sender_of(self, incoming: Incoming) -> Person | None:
        """None for a stranger, and for anything that is said or tapped outside the person's own conversation."""
        people = self.people() if incoming.private else []
        return next((it for it in people if (it.user, it.conversation) == (incoming.user, incoming.conversation)), None)

    def invite(self, name: str, tenants: Tenants = None) -> str:
        """Returns the code, which is kept nowhere. It takes the place of an earlier one for that name."""
        code = "-".join("".join(secrets.choice(_CODE_LETTERS) for _ in range(5)) for _ in range(2))
        expires = time.time() + CODE_SECONDS
        invitation = Invitation(name=checked_person(name), digest=_digest(code), expires=expires, tenants=tenants)
        self._state[f"invitation:{name}"] = invitation.to_wire()
        return code

    def redeem(self, incoming: Incoming) -> Person | None:
        """Pair the sender, if the text holds a code that is good. A code that others have seen in a group is spent."""
        if not (code := _CODE.search(incoming.text)):
            return None
        invitations = self.invitations()
        if match := next((each for each in invitations if each.digest == _digest(code[0])), None):
            if not incoming.private:
                self._state.pop(f"invitation:{match.name}", None)
            elif match.guesses.get(incoming.user, 0) < GUESSES_EACH:
                return self._pair(match, incoming)
        elif incoming.private:
            for each in invitations:
                self._count_guess(each, incoming.user)
        return None

    def remove(self, name: str) -> bool:
        """Ends the pairing, and the code if it is still open. False if there was neither."""
        removed = [self._state.pop(f"{kind}:{name}", None) for kind in ("invitation", "person")]
        return any(removed)

    def clear(self) -> None:
        """Forget everyone, and with them all that the service has stored."""
        for key in list(self._state):
            with suppress(KeyError):  # the running service prunes too
                del self._state[key]

    def _pair(self, invitation: Invitation, incoming: Incoming) -> Person:
        name, tenants = invitation.name, invitation.tenants
        del self._state[f"invitation:{name}"]
        for earlier in self.people():
            if earlier.user == incoming.user:
                self._state.pop(f"person:{earlier.name}", None)
        person = Person(
            name=name, user=incoming.user, conversation=incoming.conversation, paired=time.time(), tenants=tenants
        )
        self._state[f"person:{name}"] = person.to_wire()
        return person

    def _count_guess(self, invitation: Invitation, user: str) -> None:
        guesses = invitation.guesses | {user: min(invitation.guesses.get(user, 0) + 1, GUESSES_EACH)}
        if sum(guesses.values()) >= GUESSES_IN_ALL:
            self._state.pop(f"invitation:{invitation.name}", None)
        elif guesses != invitation.guesses:
            self._state[f"invitation:{invitation.name}"] = invitation.model_copy(update={"guesses": guesses}).to_wire()

    def _under(self, prefix: str) -> list[Any]:
        return list(filter(None, (self._state.get(key) for key in self._state if key.startswith(prefix))))


def checked_person(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise Refusal("invalid_request", "A person's name has 1 to 64 letters, digits or any of . _ - + @")
    return name


def _digest(code: str) -> str:
    return hashlib.sha256(code.upper().encode()).hexdigest()
