"""The thin client: it relays one event to the resident process, and its answer to the host. Any failure blocks.

It runs before every tool call, so it imports only the standard library, and as little of that as it can.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import marshal
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from typing import NoReturn

# What the resident process says: it has taken the call, it is still there, here is the output, or it failed.
GREETING, HEARTBEAT, OUTPUT, FAILURE = b"+", b".", b"=", b"!"
WRITTEN = b"w"  # the client's word that the host has the output
HEARTBEAT_SECONDS = 3

MAX_INPUT = 16 * 1024 * 1024
TIMEOUT = 20  # seconds for the input, for a resident process to start, and between its heartbeats

# Status 2 means something else after these: it would erase the person's message, hide a tool's result or make the
# agent work on for ever. For such an event of another name, `install` makes the command exit with 1.
NOTHING_TO_BLOCK = (
    *("SessionStart", "SessionEnd", "UserPromptSubmit", "SubagentStart", "SubagentStop", "Notification"),
    *("PostToolUse", "PostToolUseFailure", "PostToolBatch", "Stop", "StopFailure", "Interrupt"),
    *("BeforeAgent", "AfterAgent", "AfterTool"),
)

_PROTOCOL = "1"
_MOST_STARTS = 2
_CHUNK = 65536
_LONGEST_NAME = 64
_MOST_CHUNKS = 4096  # how far past the limit to look for the name of the event


class Failure(Exception):
    """Its message says why the hook failed."""


def run(arguments: list[str]) -> "NoReturn":
    event = b""
    try:
        for number in (_signal.SIGALRM, _signal.SIGTERM, _signal.SIGHUP, _signal.SIGINT):
            _signal.signal(number, _interrupted)
        event = _read_input()
        _check(event)
        _relay(arguments, event)
    except BaseException as error:
        _fail(event, str(error) or type(error).__name__)
    os._exit(0)


def _interrupted(number: int, _: object) -> None:
    raise Failure(f"its input did not end within {TIMEOUT} s" if number == _signal.SIGALRM else "it was interrupted")


def _read_input() -> bytes:
    if os.isatty(0):
        raise Failure("it reads an agent's event as JSON on standard input; see `permission-system hook --help`")
    _signal.alarm(TIMEOUT)
    event = bytearray()
    while len(event) <= MAX_INPUT and (chunk := os.read(0, _CHUNK)):
        event += chunk
    _signal.alarm(0)
    return bytes(event)


def _check(event: bytes) -> None:
    if len(event) > MAX_INPUT:
        raise Failure(f"its input is larger than the limit of {MAX_INPUT // 2**20} MiB")
    if not event.strip():
        raise Failure("its input is empty")
    if sys.stdout is None:  # its descriptor would go to our socket, and a denial would look like no objection
        raise Failure("its standard output is closed")
    if sys.stderr is None:
        os.open(os.devnull, os.O_WRONLY)


def _relay(arguments: list[str], event: bytes) -> None:
    try:
        folder = os.getcwd()
    except FileNotFoundError:
        folder = "/"
    request = marshal.dumps((arguments, os.getppid(), folder, dict(os.environ), event))
    resident = _connect()
    reply = _exchange(resident, request)
    if reply.startswith(FAILURE):
        raise Failure(reply[1:].decode().strip())
    with open(1, "wb", closefd=False) as output:
        output.write(reply[1:])
    try:
        resident.send(WRITTEN)
        while resident.recv(64):  # the host's next event must find this one recorded
            pass
    except OSError:
        pass


def _connect() -> _socket.socket:
    """A connection that a resident process has accepted. One that is just leaving accepts none, so try again."""
    folder, stem = locate()
    variables = _home_variables()
    os.umask(0o077)
    os.makedirs(folder, exist_ok=True)
    os.chdir(folder)  # a socket's path has a length limit; its name alone is within it
    starts, deadline = 0, time.monotonic() + TIMEOUT
    while (left := deadline - time.monotonic()) > 0:
        resident = _socket.socket(_socket.AF_UNIX)
        resident.settimeout(left)
        try:
            resident.connect(f"{stem}.sock")
            if resident.recv(1) == GREETING:
                resident.settimeout(TIMEOUT)
                return resident
        except OSError:
            pass
        resident.close()
        if starts == _MOST_STARTS and _take_lock(stem) is not None:
            with open(f"{stem}.log", errors="replace") as log:
                cause = log.read().strip().rpartition("\n")[2] or "it left no message"
            raise Failure(f"its resident process cannot start: {cause} (see {folder}/{stem}.log)")
        if starts < _MOST_STARTS and _start_resident(stem, variables):
            starts += 1
        else:
            time.sleep(0.01)
    raise Failure(f"its resident process did not answer within {TIMEOUT} s (see {folder}/{stem}.log)")


def _exchange(resident: _socket.socket, request: bytes) -> bytes:
    reply = b""
    try:
        resident.sendall(request)
        while not reply.endswith(b"\n"):
            if not (received := resident.recv(65536)):
                raise ConnectionResetError
            reply = (reply + received).lstrip(HEARTBEAT)
    except TimeoutError:
        raise Failure(f"its resident process has been silent for {TIMEOUT} s") from None
    except OSError:
        raise Failure("its resident process ended before it answered; the call may be tried again") from None
    return reply


# Finding and starting the resident process


def _home_variables() -> dict[str, str]:
    """All that a resident process takes from the hook that starts it. Hooks that differ here get different ones."""
    variables = {"HOME": os.path.expanduser("~")}
    if moved := os.environ.get("PERMISSION_SYSTEM_HOME"):
        return variables | {"PERMISSION_SYSTEM_HOME": os.path.abspath(os.path.expanduser(moved))}
    folders = {name: os.environ.get(name, "") for name in ("XDG_CONFIG_HOME", "XDG_STATE_HOME")}
    return variables | {name: folder for name, folder in folders.items() if os.path.isabs(folder)}


def locate() -> tuple[str, str]:
    """The folder, below `config.state_dir()`, and the stem of the socket, lock and log files in it."""
    variables = _home_variables()
    usual = "Library/Application Support" if sys.platform == "darwin" else ".local/state"
    states = variables.get("XDG_STATE_HOME") or os.path.join(variables["HOME"], usual)
    home = variables.get("PERMISSION_SYSTEM_HOME") or os.path.join(states, "permission-system")
    identity = os.fsencode("\0".join([_PROTOCOL, sys.prefix, __file__, *variables.values()]))
    return os.path.join(home, "state", "hook"), f"{int.from_bytes(identity) % (2**64 - 59):016x}"


def _start_resident(stem: str, variables: dict[str, str]) -> bool:
    """False if another process holds the lock. The socket is bound here, so hooks can queue while Python loads."""
    lock = _take_lock(stem)
    if lock is None:
        return False
    listener = _socket.socket(_socket.AF_UNIX)
    try:
        if os.path.lexists(f"{stem}.sock"):
            os.unlink(f"{stem}.sock")
        listener.bind(f"{stem}.sock")
        listener.listen(_socket.SOMAXCONN)
        if middle := os.fork():
            os.waitpid(middle, 0)
        else:
            _become_resident(stem, listener.fileno(), lock, variables)
    finally:
        listener.close()
        os.close(lock)
    return True


def _take_lock(stem: str) -> int | None:
    import fcntl

    lock = os.open(f"{stem}.lock", os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(lock)
        return None
    return lock


def _become_resident(stem: str, listener: int, lock: int, variables: dict[str, str]) -> None:
    """Leave the host's session, process tree, pipes and environment behind. It never returns."""
    try:
        os.setsid()
        if os.fork():
            return
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        log = os.open(f"{stem}.log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND, 0o600)
        os.dup2(log, 1)
        os.dup2(log, 2)
        for descriptor in map(int, os.listdir("/dev/fd")):
            if descriptor > 2 and os.path.exists(f"/dev/fd/{descriptor}"):
                os.set_inheritable(descriptor, descriptor in (listener, lock))
        environment = {"PATH": f"/usr/local/bin:{os.defpath}", **variables}
        if os.path.isdir(runtime := f"/run/user/{os.getuid()}"):
            environment["XDG_RUNTIME_DIR"] = runtime  # where desktop notifications find their bus
        module = ["-I", "-X", "utf8", "-m", "permission_system.hook.resident"]
        os.execve(sys.executable, [sys.executable, *module, stem, str(listener), str(lock)], environment)
    finally:
        os._exit(0)


# Failing


def _fail(event: bytes, cause: str) -> "NoReturn":
    status, outcome = 2, "The call is blocked, because the permission-system hook failed"
    try:
        if _has_nothing_to_block(event):
            status, outcome = 1, "The permission-system hook failed"
        os.write(2, f"{outcome}: {cause}\n".encode(errors="replace"))
    finally:
        os._exit(status)


def _has_nothing_to_block(event: bytes) -> bool:
    try:
        from itertools import chain, islice

        _signal.alarm(TIMEOUT)
        unread = islice(iter(lambda: os.read(0, _CHUNK), b""), _MOST_CHUNKS if len(event) > MAX_INPUT else 0)
        return event_name(chain([event], unread)) in NOTHING_TO_BLOCK
    except Exception:
        return False


def event_name(chunks: "Iterable[bytes]") -> str | None:
    """Even from JSON that is too large to parse. Only the outermost object counts: an agent writes what is in it."""
    depth, previous = 0, None
    for between, text in _strings(chunks):
        depth += between.count(b"{") + between.count(b"[") - between.count(b"}") - between.count(b"]")
        if depth == 1 and previous == b"hook_event_name" and between.strip() == b":":
            return text.decode(errors="replace")
        previous = text
    return None


def _strings(chunks: "Iterable[bytes]") -> "Iterator[tuple[bytes, bytes]]":
    """For each string: what stands between it and the one before, and its beginning."""
    import re

    between, text = bytearray(), b""
    inside, held_back = False, b""
    for chunk in chunks:
        plain = re.sub(rb"(?s)\\.", b"?", held_back + chunk)
        held_back = b"\\" if plain.endswith(b"\\") else b""
        for index, piece in enumerate(plain.removesuffix(held_back).split(b'"')):
            if index:
                if inside:
                    yield bytes(between), text
                    between, text = bytearray(), b""
                inside = not inside
            if inside:
                text = (text + piece[:_LONGEST_NAME])[:_LONGEST_NAME]
            else:
                between += piece
