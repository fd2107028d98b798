"""The spool on its own: racing writers, its bounds, and damage."""

import os
import time

import pytest

from permission_system.events import spool
from permission_system.events.spool import Spool
from support.ledgers import PROCESSES


def read_all(reader):
    position, found = reader.first_kept(), []
    while position != reader.end():
        lines, position = reader.read(position)
        found += lines
    return found


def write_in_two_processes(home, name, barrier):
    os.environ["PERMISSION_SYSTEM_HOME"] = home
    spool.SEGMENT_BYTES, spool.KEEP_SEGMENTS = 4096, 1000
    writer = Spool()
    writer.append("first", name, b"0")
    barrier.wait()
    child = os.fork()
    for number in range(1000):
        writer.append("c", f"{name}{bool(child)}", b"%d" % number)
    os.waitpid(child, 0) if child else os._exit(0)


def test_racing_writers_lose_and_repeat_nothing_between_segments(home, monkeypatch):
    monkeypatch.setattr(spool, "SEGMENT_BYTES", 4096)
    barrier = PROCESSES.Barrier(2)
    writers = [PROCESSES.Process(target=write_in_two_processes, args=(str(home), name, barrier)) for name in "ab"]
    for each in writers:
        each.start()
    for each in writers:
        each.join()
    lines = read_all(Spool())
    for name in (b"aTrue", b"aFalse", b"bTrue", b"bFalse"):
        assert [int(line.payload) for line in lines if line.session_id == name] == list(range(1000))


def test_it_keeps_only_its_newest_segments(home, monkeypatch):
    monkeypatch.setattr(spool, "SEGMENT_BYTES", 10)
    writer, folder = Spool(), home / "state/events"
    for number in range(100):
        writer.append("c", "s", b"%d" % number)
    assert len(list(folder.iterdir())) == spool.KEEP_SEGMENTS
    for file in folder.iterdir():
        os.utime(file, (0, time.time() - spool.KEEP_SECONDS - 1))
    writer.append("c", "s", b"100")
    assert [int(line.payload) for line in read_all(writer)] == [99, 100]  # finding a segment full touches it


@pytest.mark.parametrize("segment_bytes", [40, 1000], ids=["at a segment's end", "within one"])
def test_half_a_line_spoils_no_other(home, monkeypatch, segment_bytes):
    monkeypatch.setattr(spool, "SEGMENT_BYTES", segment_bytes)
    writer = Spool()
    writer.append("c", "s", b"1")
    writer.close()
    with (home / "state/events/00000000").open("ab") as file:
        file.write(b"\xff junk\n\x1e18000\tc\ts\t{")
    writer.append("c", "s", b"2")
    writer.close()
    assert [int(line.payload) for line in read_all(writer)] == [1, 2]


def test_a_spool_that_cannot_be_written_is_reported_once(home, caplog):
    (home / "state").mkdir()
    (home / "state/events").touch()
    writer = Spool()
    assert [writer.append("c", "s", b"1") for _ in range(2)] == [False, False]
    assert caplog.text.count("may miss events") == 1
