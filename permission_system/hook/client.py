"""The thin client: it relays one event to the resident process, and its answer to the host. Any failure blocks."""

import _signal  # type: ignore[import-not-found]
import _socket
import marshal
import os
import sys
import time

from permission_system.hook import address

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

MAX_INPUT = 16 * 1024 * 1024
PATIENCE = 20  # seconds for the input, for a resident process to start, and between its heartbeats

# Status 2 means something else after these: it would erase the person's message, hide a tool's result or make the
# agent work on for ever.
NOTHING_TO_BLOCK = (
    *("SessionStart", "SessionEnd", "UserPromptSubmit", "SubagentStart", "SubagentStop", "Notification"),
    *("PostToolUse", "PostToolUseFailure", "PostToolBatch", "Stop", "StopFailure", "Interrupt"),
    *("BeforeAgent", "AfterAgent", "AfterTool"),
)

_RELAYED = ("PERMISSION_SYSTEM_", "PI_", "OPENCODE_CONFIG_DIR", "CODEX_HOME", "GEMINI_PROJECT_DIR")
_RELAYED_FROM_CLAUDE = ("CLAUDE_CONFIG_DIR", "CLAUDE_PROJECT_DIR", "CLAUDE_CODE_ENTRYPOINT")
_MOST_STARTS = 2
_CHUNK = 65536
_MOST_CHUNKS = 4096  # how far past the limit to look for the name of the event


class Failure(Exception):
    pass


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
    raise Failure(f"its input did not end within {PATIENCE} s" if number == _signal.SIGALRM else "it was interrupted")


def _read_input() -> bytes:
    if os.isatty(0):
        raise Failure("it reads an agent's event as JSON on standard input; see `permission-system hook --help`")
    _signal.alarm(PATIENCE)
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
    variables = {name: os.environ[name] for name in os.environ if name.startswith(_RELAYED + _RELAYED_FROM_CLAUDE)}
    try:
        folder = os.getcwd()
    except FileNotFoundError:
        folder = "/"
    request = marshal.dumps((arguments, os.getppid(), folder, variables, event))
    resident = _connect()
    reply = _exchange(resident, request)
    if reply.startswith(address.FAILURE):
        raise Failure(reply[1:].decode().strip())
    with open(1, "wb", closefd=False) as output:
        output.write(reply[1:])
    try:
        resident.send(address.WRITTEN)
        while resident.recv(64):  # the host's next event must find this one recorded
            pass
    except OSError:
        pass


def _connect() -> _socket.socket:
    """A connection that a resident process has accepted. One that is just leaving accepts none, so try again."""
    folder, stem = address.locate()
    variables = address.home_variables()
    os.umask(0o077)
    os.makedirs(folder, exist_ok=True)
    os.chdir(folder)  # a socket's path has a length limit; its name alone is within it
    starts, deadline = 0, time.monotonic() + PATIENCE
    while (left := deadline - time.monotonic()) > 0:
        resident = _socket.socket(_socket.AF_UNIX)
        resident.settimeout(left)
        try:
            resident.connect(f"{stem}.sock")
            if resident.recv(1) == address.GREETING:
                resident.settimeout(PATIENCE)
                return resident
        except OSError:
            pass
        resident.close()
        from permission_system.hook import launch

        if starts == _MOST_STARTS and launch.is_vacant(stem):
            raise Failure(f"its resident process cannot start: {launch.last_words(stem)} (see {folder}/{stem}.log)")
        if starts < _MOST_STARTS and launch.start(stem, variables):
            starts += 1
        else:
            time.sleep(0.01)
    raise Failure(f"its resident process did not answer within {PATIENCE} s (see {folder}/{stem}.log)")


def _exchange(resident: _socket.socket, request: bytes) -> bytes:
    reply = b""
    try:
        resident.sendall(request)
        while not reply.endswith(b"\n"):
            if not (received := resident.recv(65536)):
                raise ConnectionResetError
            reply = (reply + received).lstrip(address.HEARTBEAT)
    except TimeoutError:
        raise Failure(f"its resident process has been silent for {PATIENCE} s") from None
    except OSError:
        raise Failure("its resident process ended before it answered; the call may be tried again") from None
    return reply


def _fail(event: bytes, cause: str) -> "NoReturn":
    status, outcome = 2, "The call is blocked, because the permission-system hook failed"
    try:
        if _is_past_blocking(event):
            status, outcome = 1, "The permission-system hook failed"
        os.write(2, f"{outcome}: {cause}\n".encode(errors="replace"))
    finally:
        os._exit(status)


def _is_past_blocking(event: bytes) -> bool:
    try:
        from itertools import chain, islice

        from permission_system.hook.event_name import event_name

        _signal.alarm(PATIENCE)
        unread = islice(iter(lambda: os.read(0, _CHUNK), b""), _MOST_CHUNKS if len(event) > MAX_INPUT else 0)
        return event_name(chain([event], unread)) in NOTHING_TO_BLOCK
    except Exception:
        return False
