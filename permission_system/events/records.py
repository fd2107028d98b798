"""What the stream across processes holds and yields. Importing this loads no database code."""

import json
import time
from typing import Any, NamedTuple, Self

from pydantic_core import PydanticSerializationError, to_json

from permission_hookspecs.tenants import tenant_of
from permission_system.events.masking import LONGEST_TEXT, shortened
from permission_system.text import well_formed_data

GAP = "gap"  # the channel of an event, with no payload, that stands for events which were missed


class StreamEvent(NamedTuple):
    """One event from any process. `payload` is the model that a listener on `channel` gets.

    A stream that is opened after `cursor` goes on with the next event. `time` is in seconds since the epoch.
    """

    cursor: str
    channel: str
    session_id: str
    time: float
    payload: Any

    @classmethod
    def gap(cls, cursor: str) -> Self:
        """The event that stands for those which were missed before this cursor."""
        return cls(cursor, GAP, "", time.time(), None)

    @property
    def tenant(self) -> str | None:
        """The tenant of the event's session, if it has one."""
        return tenant_of(self.session_id)

    def to_json(self) -> str:
        """One line of ASCII, with camelCase names."""
        line: dict[str, Any] = {"cursor": self.cursor, "channel": self.channel}
        if self.channel != GAP:
            tenant = {"tenant": self.tenant} if self.tenant else {}
            line |= {"sessionId": self.session_id, "time": self.time, **tenant, "payload": self.payload.to_wire()}
        return json.dumps(line, separators=(",", ":"))


class StreamPage(NamedTuple):
    """The next events of a stream, and the cursor to go on from.

    `gap` says that events were missed, so the current state must be read again. `more` says that others wait already.
    """

    events: tuple[StreamEvent, ...]
    cursor: str
    gap: bool = False
    more: bool = False


def payload_json(fields: dict[str, Any]) -> bytes:
    """A masked event as it is stored. Very long texts are cut, so that a bound on events is a bound on bytes."""
    try:
        if len(encoded := to_json(fields)) <= LONGEST_TEXT:
            return encoded
    except PydanticSerializationError:  # a text is not well formed
        pass
    cut = {name: shortened(value, LONGEST_TEXT) for name, value in fields.items() if isinstance(value, str)}
    return to_json(well_formed_data(fields | cut), fallback=str)
