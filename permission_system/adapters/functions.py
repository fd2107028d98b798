"""A decorator that gates any Python function."""

import functools
import inspect
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing
from typing import Any, TypeVar, cast

from permission_system.adapters.common import checked
from permission_system.adapters.runs import enclosing_run
from permission_system.errors import PermissionSystemError
from permission_system.gate.call import Decision
from permission_system.policy.arguments import as_json
from permission_system.session import Session

Function = TypeVar("Function", bound=Callable[..., Any])


class PermissionDenied(PermissionSystemError):
    """The function did not run. The message is fit for a model."""


def gated(session: Session, tool: str | None = None) -> Callable[[Function], Function]:
    """Judge each call as one to `tool` (default: the function's name), with the arguments by name as its input."""
    checked(session)

    def acting() -> Session:
        run = enclosing_run.get()  # beside another run, it has a child session
        return run.session if run and run.given is session else session

    def decorate(function: Function) -> Function:
        name, signature = tool or function.__name__, inspect.signature(function)

        def authorize(args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
            input = _input(signature, args, kwargs)
            _enforce(acting().authorize(name, input), input, _input(signature, args, kwargs))

        async def authorize_async(args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
            input = _input(signature, args, kwargs)
            _enforce(await acting().authorize_async(name, input), input, _input(signature, args, kwargs))

        def call(*args: Any, **kwargs: Any) -> Any:
            authorize(args, kwargs)
            return function(*args, **kwargs)

        async def call_async(*args: Any, **kwargs: Any) -> Any:
            await authorize_async(args, kwargs)
            return await function(*args, **kwargs)

        async def iterate_async(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
            await authorize_async(args, kwargs)
            async with aclosing(function(*args, **kwargs)) as items:
                async for item in items:
                    yield item

        if inspect.isasyncgenfunction(function):
            return cast(Function, functools.wraps(function)(iterate_async))
        return cast(Function, functools.wraps(function)(call_async if inspect.iscoroutinefunction(function) else call))

    return decorate


def _input(signature: inspect.Signature, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    bound = signature.bind(*args, **kwargs)
    bound.apply_defaults()
    input: dict[str, Any] = {}
    for name, value in bound.arguments.items():
        if signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD:
            # A positional-only parameter may share its name with a keyword.
            input |= {f"{name}.{key}" if key in input else key: each for key, each in value.items()}
        elif name not in ("self", "cls"):
            input[name] = value
    return cast(dict[str, Any], as_json(input))


def _enforce(decision: Decision, judged: dict[str, Any], now: dict[str, Any]) -> None:
    if not decision:
        raise PermissionDenied(decision.message)
    if now != judged:
        raise PermissionDenied("Permission denied: the arguments were changed while the call waited for approval.")
