"""What a LangChain tool call will really do: on which MCP server, below which root, in which folder."""

import asyncio
import inspect
import threading
from typing import Any
from weakref import WeakKeyDictionary

from permission_system.adapters.common import ToolCall, UnsupportedFramework, mcp_call
from permission_system.adapters.edits import (
    check_unchanged,
    edited_arguments,
)
from permission_system.errors import needs_extra
from permission_system.policy.arguments import as_json

with needs_extra("langchain"):
    from langchain.agents.middleware import FilesystemFileSearchMiddleware, ShellToolMiddleware, ToolCallRequest

_MIDDLEWARE_MODULES = (ShellToolMiddleware.__module__, FilesystemFileSearchMiddleware.__module__)
_SECONDS_FOR_PWD = 30


class FolderUnknown(Exception):
    """The shell did not say which folder it is in. The message is for the model."""


class _ShellLocks:
    """For the shell of `ShellToolMiddleware`, which keeps its folder from one call to the next.

    Hold a lock from asking for the folder until the command ends, or a parallel call's `cd` could come between.
    """

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.async_lock = asyncio.Lock()


_locks: WeakKeyDictionary[Any, _ShellLocks] = WeakKeyDictionary()


def locks_of(request: ToolCallRequest) -> _ShellLocks | None:
    """Those of the shell that the call would run in, if it is a call of the shell tool."""
    process = _shell_process(request)
    return process and _locks.setdefault(process, _ShellLocks())


def call_of(request: ToolCallRequest) -> ToolCall:
    name = request.tool.name if request.tool else request.tool_call["name"]
    arguments = as_json(request.tool_call["args"])
    if isinstance(search := _middleware_of(request), FilesystemFileSearchMiddleware):
        return ToolCall(name, _below_root(name, arguments, search))
    mcp = (request.tool.metadata or {}).get("mcp") if request.tool else None
    if not mcp:
        return ToolCall(name, arguments)
    server = max((each for each in _server_names(request.tool) if name.startswith(f"{each}_")), key=len, default=None)
    if server:
        return mcp_call(server, name.removeprefix(f"{server}_"), arguments)
    return mcp_call(mcp.get("server", {}).get("name"), name, arguments)


def shell_call_of(request: ToolCallRequest) -> tuple[ToolCall, str | None]:
    """The call, and the folder that the shell is in now. The tool ignores any argument but these two."""
    name, given = call_of(request)
    arguments = {key: given[key] for key in ("command", "restart") if key in given}
    if arguments.get("command") is None:
        return ToolCall(name, arguments), None
    try:
        folders = _shell_process(request).execute("pwd -L; pwd -P", timeout=_SECONDS_FOR_PWD).output.splitlines()
    except RuntimeError:  # it has exited
        folders = []
    if len(folders) != 2 or not all(folder.startswith("/") for folder in folders):
        raise FolderUnknown("The call did not run: the shell did not say which folder it is in. Restart the shell.")
    logical, real = folders
    # After `cd` through a link, `cd ..` leads back out of the link.
    return ToolCall(name, arguments | ({"workdir": logical} if logical != real else {})), real


def can_edit(request: ToolCallRequest) -> bool:
    """A search is judged with another path than it takes."""
    return not isinstance(_middleware_of(request), FilesystemFileSearchMiddleware)


def edited(request: ToolCallRequest, call: ToolCall, input: dict[str, Any]) -> ToolCallRequest:
    """The request with a person's input in place of its call's. Raises `UnfitEdit`."""
    arguments, is_shell = edited_arguments(call, input), bool(locks_of(request))
    if is_shell:
        arguments.pop("workdir", None)  # it is no argument, but where the shell is
    request = request.override(tool_call={**request.tool_call, "args": arguments})
    check_unchanged(input, shell_call_of(request)[0] if is_shell else call_of(request))
    return request


def _shell_process(request: ToolCallRequest) -> Any:
    middleware = _middleware_of(request)
    if not isinstance(middleware, ShellToolMiddleware):
        return None
    state: Any = request.runtime.state
    return middleware._get_or_create_resources(state).session


def _middleware_of(request: ToolCallRequest) -> object:
    """The middleware that made the tool. Only the tool's closure leads to it."""
    function = getattr(request.tool, "func", None)
    if getattr(function, "__module__", None) not in _MIDDLEWARE_MODULES:
        return None
    if (middleware := _enclosed(function, "self")) is None:
        raise UnsupportedFramework("This release of langchain hides the folder that its shell or search tool works in")
    return middleware


def _below_root(name: str, arguments: dict[str, Any], search: FilesystemFileSearchMiddleware) -> dict[str, Any]:
    """To these tools `/` is the middleware's root. They ignore arguments that they do not have."""
    path = f"{search.root_path}/{str(arguments.get('path', '')).lstrip('/')}".rstrip("/") or "/"
    known = {key: arguments[key] for key in ("pattern", "include", "output_mode") if key in arguments}
    return ({"output_mode": "files_with_matches"} if name == "grep_search" else {}) | known | {"path": path}


def _server_names(tool: Any) -> list[str]:
    """The names that a client of several servers puts before its tools' own."""
    client = _enclosed(getattr(tool, "coroutine", None), "client")
    if members := getattr(client, "clients", None):
        return list(members)
    config = getattr(getattr(client, "transport", None), "config", None)
    return list(config.mcpServers) if config and len(config.mcpServers) > 1 else []


def _enclosed(function: object, name: str) -> Any:
    return inspect.getclosurevars(function).nonlocals.get(name) if inspect.isfunction(function) else None
