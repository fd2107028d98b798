import re
import threading

import pytest

from permission_system.events.bus import EventBus, MisspeltChannel


def test_a_listener_gets_the_events_of_all_its_channels_in_order_until_it_unsubscribes():
    bus, heard = EventBus(), []
    stops = [bus.on(channel, heard.append) for channel in "ab"]
    for number in range(500):
        bus.emit("ab"[number % 2], number)
    assert bus.flush(30)
    for stop in stops * 2:
        stop()
    bus.emit("a", "late")
    assert bus.flush() and heard == list(range(500)) and not bus.has_listeners("a")


def test_lambdas_and_coroutines_are_kept_and_called():
    bus, heard = EventBus(), []

    async def later(event):
        heard.append(f"async {event}")

    bus.on("a", later)
    bus.on("a", lambda event: heard.append(f"sync {event}"))
    bus.emit("a", 1)
    EventBus().emit("a", "from another bus")
    assert bus.flush(30) and sorted(heard) == ["async 1", "sync 1"]


def test_a_stuck_listener_drops_and_counts_what_its_queue_cannot_hold(monkeypatch, caplog):
    monkeypatch.setattr("permission_system.events.bus.QUEUE_LIMIT", 3)
    bus, heard, busy, release = EventBus(), [], threading.Event(), threading.Event()

    def stuck(event):
        busy.set()
        release.wait()
        heard.append(event)

    bus.on("a", stuck)
    bus.emit("a", 0)
    busy.wait()
    for number in range(1, 6):
        bus.emit("a", number)
    assert not bus.flush(0.01)
    release.set()
    assert bus.flush(30) and heard == [0, 1, 2, 3] and bus.listeners()[0].dropped == 2
    assert "stuck is not keeping up" in caplog.text


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("permissions:decison", "permissions:decision"),
        ("permission:decision", "permissions:decision"),
        ("permisions:decisions", "permissions:decision"),
        ("permissions_decision", "permissions:decision"),
        ("Permissions.Decision", "permissions:decision"),
        ("permissions:decision ", "permissions:decision"),
        ("permissions:uiPrompt", "permissions:ui_prompt"),
        ("permissions:ui-prompt", "permissions:ui_prompt"),
        ("prompt:open", "prompts:opened"),
        ("form:closed", "forms:closed"),
        ("steering:message_admitted", "steering:message_admission"),
        ("permissions:rpc:chek", "permissions:rpc:check"),
        ("permissions:rpc:promt:reply:7", "permissions:rpc:prompt:reply:7"),
    ],
)
@pytest.mark.parametrize("action", [EventBus.on, EventBus.emit])
def test_a_misspelt_channel_is_an_error_that_suggests_the_right_one(action, written, meant):
    with pytest.raises(MisspeltChannel, match=re.escape(f"Did you mean {meant!r}?")):
        action(EventBus(), written, print)


@pytest.mark.parametrize(
    "channel",
    [
        "permissions:rpc:check:reply:a:b",
        "permissions:exported",
        "permissions:decision:mirrored",
        "my-permissions:decision",
        "permissions-audit:decision",
        "rooms:closed",
        "decision",
        "subagents:ready",
        "subagents:child:session-created",
        "pi-permission-system:permission-request",
    ],
)
def test_other_channels_carry_events(channel):
    bus, heard = EventBus(), []
    bus.on(channel, heard.append)
    bus.emit(channel, 1)
    bus.close()
    assert heard == [1]
