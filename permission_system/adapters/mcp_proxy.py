"""Stands between an MCP client and a server that speaks over stdio: one JSON-RPC message on each line.

Tool calls and resource reads go on only when they are allowed. Unless a person edits a call or adds a note, every
message goes on as the bytes that it came in, so the proxy takes no part in the handshake and fits every version of the
protocol. A line that the server might read differently than the gate does is refused.
"""

import asyncio
import json
import logging
from collections.abc import Callable, Coroutine, Iterable
from contextlib import suppress
from functools import partial
from itertools import count
from subprocess import Popen
from typing import IO, Any, NoReturn

from permission_system.adapters.edits import UnfitEdit, with_remark
from permission_system.adapters.mcp import arguments_to_send, authorize_resource, authorize_tool
from permission_system.concurrency import on_own_thread
from permission_system.gate.call import Decision
from permission_system.session import Session

LONGEST_MESSAGE = 64 * 2**20  # from the client
FIRST_PROGRESS_SECONDS = 0.25
PROGRESS_SECONDS = 1.0

_CALL, _READ, _CANCEL = "tools/call", "resources/read", "notifications/cancelled"
_PARSE_ERROR, _INVALID_REQUEST, _INVALID_PARAMS = -32700, -32600, -32602
_DENIED = 403  # JSON-RPC leaves the codes outside its own range to applications
_LAST_SECONDS = 1.0  # for what is still under way when one side has ended
_STEPS_IN_ONE = 1_000_000  # progress must rise, also from our last report to the server's first

_Message = dict[str, Any]
_Authorize = Callable[[], Coroutine[Any, Any, Decision]]

log = logging.getLogger("permission_system.mcp")


class _BadMessage(Exception):
    def __init__(self, code: int, cause: str) -> None:
        super().__init__(cause)
        self.code = code


class McpProxy:
    """Relays between one client and one server process, which rules know as `name`."""

    def __init__(self, session: Session, name: str, server: Popen[bytes], client_output: IO[bytes]) -> None:
        """What is written to `client_output` reaches the client. The server's input and output must be pipes."""
        assert server.stdin
        assert server.stdout
        self._session = session
        self._name = name
        self._server = server
        self._from_server = server.stdout
        self._to_server = _LineWriter(server.stdin)
        self._to_client = _LineWriter(client_output)
        self._undecided: dict[str | float, asyncio.Task[None]] = {}  # by request id
        self._gating: set[asyncio.Task[None]] = set()
        self._remarks: dict[str | float, str] = {}  # for the responses to come, by request id

    async def run(self, client_input: IO[bytes]) -> int:
        """Relay until the server has ended, and return its status."""
        requests = asyncio.create_task(self._relay_client(client_input))
        replies = asyncio.create_task(self._relay_server())
        status = await on_own_thread(self._server.wait)
        requests.cancel()
        await self._withdraw_all()
        # A process that the server left behind may keep its output open. A slow client still gets all of it.
        while not (await asyncio.wait([replies], timeout=_LAST_SECONDS))[0] and self._to_client.is_busy:
            pass
        return status

    async def _relay_server(self) -> None:
        while line := await on_own_thread(self._from_server.readline):
            await self._to_client.write(self._with_remark(line) if self._remarks else line)

    def _with_remark(self, line: bytes) -> bytes:
        with suppress(ValueError, LookupError, TypeError, RecursionError):  # it is no response that has one
            response = json.loads(line)
            if "method" not in response and (remark := self._remarks.pop(response["id"])):
                if "error" in response:
                    response["error"]["message"] = with_remark(response["error"]["message"], remark)
                else:
                    response["result"]["content"] = [*response["result"]["content"], {"type": "text", "text": remark}]
                return json.dumps(response).encode() + b"\n"
        return line

    async def _relay_client(self, stream: IO[bytes]) -> None:
        try:
            while line := await on_own_thread(_read_line, stream):
                if len(line) > LONGEST_MESSAGE or not line.isspace():
                    await self._receive(line)
            if self._gating:
                await asyncio.wait(self._gating, timeout=_LAST_SECONDS)
        finally:
            await self._withdraw_all()
            await self._to_server.close()

    async def _withdraw_all(self) -> None:
        tasks = list(self._undecided.values())
        self._undecided.clear()
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _receive(self, line: bytes) -> None:
        message = None
        try:
            message = _parse(line)
            # Between JSON's tokens it means nothing, but some servers would take it for the end of a message.
            line = line.removeprefix(b"\xef\xbb\xbf").rstrip().replace(b"\r", b" ") + b"\n"
            if isinstance(message, list):
                if any(self._judging(each) for each in message):
                    raise _BadMessage(_INVALID_REQUEST, "a tool call or a resource read must not be in a batch")
                for each in message:
                    self._withdraw(each)
            elif authorize := self._judging(message):
                return await self._begin(message, line, authorize)
            elif self._withdraw(message):
                return None  # the server never heard of that request
        except _BadMessage as error:
            return await self._refuse(message, error)
        return await self._to_server.write(line)

    def _judging(self, message: Any) -> _Authorize | None:
        """None for a message that needs no permission. Raises `_BadMessage` if that is in doubt."""
        if not isinstance(message, dict):
            raise _BadMessage(_INVALID_REQUEST, "a message must be a JSON object")
        _check_spelling(message, ("id", "method", "params"))
        if "method" not in message:  # a response to the server
            return None
        if not isinstance(method := message["method"], str):
            raise _BadMessage(_INVALID_REQUEST, "method must be a string")
        _check_spelling([method], (_CALL, _READ))
        if method not in (_CALL, _READ):
            return None
        if not _is_id(message.get("id")):
            raise _BadMessage(_INVALID_REQUEST, f"{method} needs an id")
        params = _object(message, "params")
        _check_spelling(params, ("name", "arguments", "uri"))
        meta = _object(params, "_meta")
        if method == _READ:
            return partial(authorize_resource, self._session, self._name, _text(params, "uri"), meta)
        arguments = _object(params, "arguments")
        can_edit = params.get("task") is None  # a task's result is no response to this request
        return partial(
            authorize_tool, self._session, self._name, _text(params, "name"), arguments, meta, can_edit=can_edit
        )

    async def _begin(self, request: _Message, line: bytes, authorize: _Authorize) -> None:
        if request["id"] in self._undecided:
            raise _BadMessage(_INVALID_REQUEST, "a request with this id is still waiting")
        task = self._undecided[request["id"]] = asyncio.create_task(self._gate(request, line, authorize))
        self._gating.add(task)
        task.add_done_callback(self._gating.discard)
        await asyncio.sleep(0)  # a rule settles it in one step, so it keeps its place among the messages
        if request["id"] not in self._undecided:
            await asyncio.shield(task)

    async def _gate(self, request: _Message, line: bytes, authorize: _Authorize) -> None:
        reporting = asyncio.create_task(self._report_progress(request))
        try:
            decision = await authorize()
        finally:
            reporting.cancel()
        del self._undecided[request["id"]]  # from here on, a cancellation follows the request to the server
        if not decision:
            await self._to_client.send(_denial(request, decision.message))
        elif decision.remark:
            await self._send_with_remark(request, line, decision, decision.remark)
        else:
            await self._to_server.write(line)

    async def _send_with_remark(self, request: _Message, line: bytes, decision: Decision, remark: str) -> None:
        try:
            edited = arguments_to_send(decision, self._name, request["params"]["name"])
        except UnfitEdit as error:
            return await self._to_client.send(_denial(request, str(error)))
        self._remarks[request["id"]] = remark
        if edited is None:
            return await self._to_server.write(line)
        return await self._to_server.send(request | {"params": request["params"] | {"arguments": edited}})

    async def _report_progress(self, request: _Message) -> None:
        """Clients count this as a sign of life, and may show it."""
        if _is_id(token := _object(request["params"], "_meta").get("progressToken")):
            await asyncio.sleep(FIRST_PROGRESS_SECONDS)
            for step in count(1):
                params = {"progressToken": token, "progress": step / _STEPS_IN_ONE, "message": "Waiting for approval"}
                await self._to_client.send({"jsonrpc": "2.0", "method": "notifications/progress", "params": params})
                await asyncio.sleep(PROGRESS_SECONDS)

    def _withdraw(self, message: _Message) -> bool:
        """Whether the message cancels a request that was waiting here."""
        params = message.get("params")
        id = params.get("requestId") if message.get("method") == _CANCEL and isinstance(params, dict) else None
        if id is None or not _is_id(id):
            return False
        self._remarks.pop(id, None)
        task = self._undecided.pop(id, None)
        return bool(task and task.cancel())

    async def _refuse(self, message: Any, error: _BadMessage) -> None:
        text = f"permission-system did not pass this message on: {error}"
        log.warning("%s", text)
        parts = message if isinstance(message, list) else [message]
        ids = [each.get("id") for each in parts if isinstance(each, dict) and "method" in each]
        replies = [_error(id, error.code, text) for id in ids if _is_id(id)]
        if replies:
            await self._to_client.send(replies if isinstance(message, list) else replies[0])
        elif not ids:  # a notification gets no reply
            await self._to_client.send(_error(None, error.code, text))


class _LineWriter:
    """Writes whole lines in order, without blocking the event loop. What a side that has ended is sent is dropped."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self._lock = asyncio.Lock()

    @property
    def is_busy(self) -> bool:
        return self._lock.locked()

    async def send(self, message: object) -> None:
        await self.write(json.dumps(message).encode() + b"\n")

    async def write(self, line: bytes) -> None:
        async with self._lock:
            await on_own_thread(self._write, line)

    async def close(self) -> None:
        async with self._lock:
            with suppress(OSError):
                await on_own_thread(self._stream.close)

    def _write(self, line: bytes) -> None:
        with suppress(OSError, ValueError):
            self._stream.write(line)
            self._stream.flush()


def _read_line(stream: IO[bytes]) -> bytes:
    """Of a line that is too long, only enough to tell that."""
    line = rest = stream.readline(LONGEST_MESSAGE + 1)
    while rest and not rest.endswith(b"\n"):
        rest = stream.readline(2**20)
    return line


def _parse(line: bytes) -> Any:
    if len(line) > LONGEST_MESSAGE:
        raise _BadMessage(_PARSE_ERROR, f"it is longer than the limit of {LONGEST_MESSAGE // 2**20} MiB")
    try:
        return json.loads(line.decode("utf-8-sig"), object_pairs_hook=_without_repeats, parse_constant=_not_json)
    except (ValueError, RecursionError) as error:
        raise _BadMessage(_PARSE_ERROR, f"it cannot be read as JSON: {error}") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> _Message:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("an object has the same key twice")  # parsers differ on which counts
    return found


def _not_json(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a value")


def _check_spelling(given: Iterable[str], names: tuple[str, ...]) -> None:
    """Go's JSON parser, for one, takes `Name` for `name`, and C ends a string at a NUL."""
    for each in given:
        if each not in names and (meant := each.partition("\0")[0].strip().upper().lower()) in names:
            raise _BadMessage(_INVALID_REQUEST, f"{meant} must be spelt exactly so")


def _is_id(value: object) -> bool:
    return isinstance(value, str | int | float) and not isinstance(value, bool)


def _object(parent: _Message, key: str) -> _Message:
    if not isinstance(value := parent.get(key), dict | None):
        raise _BadMessage(_INVALID_PARAMS, f"{key} must be an object")
    return value or {}


def _text(parent: _Message, key: str) -> str:
    if not (isinstance(value := parent.get(key), str) and value and "\0" not in value):
        raise _BadMessage(_INVALID_PARAMS, f"{key} must be a string that is not empty and has no NUL")
    return value


def _denial(request: _Message, text: str) -> _Message:
    """Clients show the model a tool's failed result. A request for a task, or for a resource, has no such result."""
    if request["method"] == _READ or request["params"].get("task") is not None:
        return _error(request["id"], _DENIED, text)
    result = {"content": [{"type": "text", "text": text}], "isError": True, "resultType": "complete"}
    return {"jsonrpc": "2.0", "id": request["id"], "result": result}


def _error(id: object, code: int, text: str) -> _Message:
    return {"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": text}}
