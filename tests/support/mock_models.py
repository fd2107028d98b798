"""A scripted model that speaks Anthropic's, OpenAI's and Google's streaming APIs, for the agents in `isolation`.

    with MockModel({"make a file": [Use("Bash", {"command": "touch made"})]}) as model:
        ...                                  # run an agent whose prompt holds "make a file"
        model.results                        # what the model was told about each tool call

A script is a list of steps, one for each reply: a `Use`, or a list of them to be called together. After the last, the
model says DONE. A subagent gets the script whose key is in its own prompt.
"""

import itertools
import json
import socket
import tempfile
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import NamedTuple

PORT = 18477  # in each agent's own network namespace
URL = f"http://127.0.0.1:{PORT}"
DONE = "All finished."


class Use(NamedTuple):
    tool: str
    input: dict | str  # text is for Codex's free-form tools
    namespace: str | None = None  # Codex groups some tools


class Request(NamedTuple):
    body: dict
    tools: list[str]
    messages: list[tuple[str, str]]  # ("user" or "result", its text)

    @property
    def text(self):
        return "\n".join(text for _, text in self.messages)


class MockModel:
    """It opens no port here. An isolated agent listens in its own namespace and hands that socket through `door`."""

    def __init__(self, scripts):
        self.scripts = scripts
        self.requests = []  # those that offered tools, in order
        self._ids = itertools.count(1)
        self._folder = tempfile.TemporaryDirectory(prefix="model-")  # short: socket paths have a length limit
        self.door = Path(self._folder.name, "door")
        self._listeners = []
        self._listen(socket.create_server(str(self.door), family=socket.AF_UNIX), self._adopt)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for listener in self._listeners:
            with suppress(OSError):
                listener.shutdown(socket.SHUT_RDWR)
            listener.close()
        self._folder.cleanup()

    @property
    def results(self):
        """The tool results in the latest request."""
        return [text for kind, text in self.requests[-1].messages if kind == "result"]

    def reply(self, request):
        """The calls to make next, each with a new id."""
        if not request.tools:
            return []
        self.requests.append(request)
        steps, answered = [], 0
        for kind, text in request.messages:
            if kind == "result":
                answered += 1
            elif keys := [key for key in self.scripts if key in text]:
                steps, answered = self.scripts[keys[0]], 0
        for step in steps:
            uses = step if isinstance(step, list) else [step]
            if answered <= 0:
                return [(f"call_{next(self._ids)}", use) for use in uses]
            answered -= len(uses)
        return []

    def _listen(self, listener, serve):
        def attend(connection):
            with connection, suppress(OSError):
                serve(connection)

        def accept():
            with suppress(OSError):
                while True:
                    threading.Thread(target=attend, args=listener.accept()[:1], daemon=True).start()

        self._listeners.append(listener)
        threading.Thread(target=accept, daemon=True).start()

    def _adopt(self, connection):
        (descriptor,) = socket.recv_fds(connection, 1, 1)[1]
        self._listen(socket.socket(fileno=descriptor), lambda client: _Handler(client, ("agent", 0), self))


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        self.send_error(404)

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        path = self.path.partition("?")[0]
        apis = [api for ending, api in _APIS.items() if path.endswith(ending)]
        if not apis:
            self.send_error(404)
            return
        read, write = apis[0]
        events = write(self.server.reply(read(body)))
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in events:
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())


def _text(content):
    return content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content)


def _read_anthropic(body):
    messages = []
    for message in body["messages"]:
        if message["role"] == "assistant":
            continue
        content = message["content"]
        for part in [{"text": content}] if isinstance(content, str) else content:
            is_result = part.get("type") == "tool_result"
            messages.append(("result", _text(part.get("content", ""))) if is_result else ("user", _text([part])))
    return Request(body, [tool["name"] for tool in body.get("tools", [])], messages)


def _write_anthropic(calls):
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"msg_{calls[0][0] if calls else 'end'}", "type": "message", "role": "assistant", "model": "mock"}
    yield {"type": "message_start", "message": {**message, "content": [], "usage": usage}}
    blocks = [
        (
            {"type": "tool_use", "id": id, "name": use.tool, "input": {}},
            {"type": "input_json_delta", "partial_json": json.dumps(use.input)},
        )
        for id, use in calls
    ] or [({"type": "text", "text": ""}, {"type": "text_delta", "text": DONE})]
    for index, (block, delta) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": {"stop_reason": "tool_use" if calls else "end_turn"}, "usage": usage}
    yield {"type": "message_stop"}


def _read_openai(body):
    messages = [
        ("result", _text(item["output"])) if "output" in item else ("user", _text(item["content"]))
        for item in body["input"]
        if "output" in item or ("content" in item and item.get("role") in ("user", "developer"))
    ]
    offered = [tool for holder in (body, *body["input"]) for tool in holder.get("tools") or []]
    tools = [each.get("name", each["type"]) for tool in offered for each in tool.get("tools", [tool])]
    return Request(body, tools, messages)


def _write_openai(calls):
    yield {"type": "response.created", "response": {"id": "response"}}
    for id, use in calls:
        item = {"call_id": id, "name": use.tool} | ({"namespace": use.namespace} if use.namespace else {})
        if isinstance(use.input, str):
            item |= {"type": "custom_tool_call", "input": use.input}
        else:
            item |= {"type": "function_call", "arguments": json.dumps(use.input)}
        yield {"type": "response.output_item.done", "item": item}
    if not calls:
        item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": DONE}]}
        yield {"type": "response.output_item.done", "item": item}
    yield {"type": "response.completed", "response": {"id": "response"}}


def _read_google(body):
    messages = [
        ("result", "\n".join(map(str, part["functionResponse"]["response"].values())))
        if "functionResponse" in part
        else ("user", part.get("text", ""))
        for content in body["contents"]
        if content["role"] == "user"
        for part in content["parts"]
    ]
    tools = [each["name"] for tool in body.get("tools", []) for each in tool.get("functionDeclarations", [])]
    return Request(body, tools, messages)


def _write_google(calls):
    parts = [{"functionCall": {"id": id, "name": use.tool, "args": use.input}} for id, use in calls] or [{"text": DONE}]
    yield {"candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}]}


_APIS = {
    "/v1/messages": (_read_anthropic, _write_anthropic),
    "/v1/responses": (_read_openai, _write_openai),
    ":streamGenerateContent": (_read_google, _write_google),
}
