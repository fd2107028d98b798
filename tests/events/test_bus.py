import threading

from permission_system.events.bus import EventBus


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
