"""A decorator that gates any Python function."""

import functools
import inspect
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing
from types import GenericAlias
from typing import Any, TypeVar, cast, get_type_hints

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from permission_system.adapters.common import ToolCall, checked
from permission_system.adapters.edits import (
    UnfitEdit,
    check_validated,
    with_remark,
)
from permission_system.adapters.runs import enclosing_run
from permission_system.errors import PermissionSystemError
from permission_system.gate.call import Decision
from permission_system.policy.arguments import as_json, same_json
from permission_system.session import Session

Function = TypeVar("Function", bound=Callable[..., Any])
_Args = tuple[Any, ...]
_Kwargs = dict[str, Any]

log = logging.getLogger("permission_system.adapters")


class PermissionDenied(PermissionSystemError):
    """Raised in place of a `@gated` function whose call was denied. Its message can be given to the model."""


def gated(
    session: Session, tool: str | None = None, *, tell: Callable[[str], object] | None = None
) -> Callable[[Function], Function]:
    """Decorate a function, so that it runs only if the session allows the call. Otherwise `PermissionDenied` is raised.

    Each call is judged as one to `tool` (by default the function's name), with the arguments by name as its input.

    A person may edit the arguments, or add a note. What the model should hear of that is passed to `tell`, or else
    added to the function's result if that is text.
    """
    checked(session)

    def decorate(function: Function) -> Function:
        gate = _FunctionGate(session, function, tool or function.__name__, tell)

        def call(*args: Any, **kwargs: Any) -> Any:
            decision, args, kwargs = gate.authorize(args, kwargs)
            return gate.with_remark(function(*args, **kwargs), decision)

        async def call_async(*args: Any, **kwargs: Any) -> Any:
            decision, args, kwargs = await gate.authorize_async(args, kwargs)
            return gate.with_remark(await function(*args, **kwargs), decision)

        async def iterate_async(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
            decision, args, kwargs = await gate.authorize_async(args, kwargs)
            async with aclosing(gate.with_remark(function(*args, **kwargs), decision)) as items:
                async for item in items:
                    yield item

        if inspect.isasyncgenfunction(function):
            return cast(Function, functools.wraps(function)(iterate_async))
        return cast(Function, functools.wraps(function)(call_async if inspect.iscoroutinefunction(function) else call))

    return decorate


class _FunctionGate:
    """Authorizing gives the decision and the arguments to call the function with, or raises `PermissionDenied`."""

    def __init__(
        self, session: Session, function: Callable[..., Any], tool: str, tell: Callable[[str], object] | None
    ) -> None:
        self._session, self._function, self._tool, self._tell = session, function, tool, tell
        self._signature = inspect.signature(function)
        self._can_note = bool(tell) or self._signature.return_annotation in (str, "str")

    def authorize(self, args: _Args, kwargs: _Kwargs) -> tuple[Decision, _Args, _Kwargs]:
        input = _input(self._signature, args, kwargs)
        decision = self._acting().authorize(self._tool, input, can_edit=True, can_note=self._can_note)
        return decision, *self._enforce(decision, input, args, kwargs)

    async def authorize_async(self, args: _Args, kwargs: _Kwargs) -> tuple[Decision, _Args, _Kwargs]:
        input = _input(self._signature, args, kwargs)
        decision = await self._acting().authorize_async(self._tool, input, can_edit=True, can_note=self._can_note)
        return decision, *self._enforce(decision, input, args, kwargs)

    def with_remark(self, result: Any, decision: Decision) -> Any:
        if self._tell or not (remark := decision.remark):
            return result
        if isinstance(result, str):
            return with_remark(result, remark)
        log.warning("The model is not told that a person edited a call of %r: give `gated` a `tell`", self._tool)
        return result

    def _acting(self) -> Session:
        run = enclosing_run.get()  # beside another run, it has a child session
        return run.session if run and run.given is self._session else self._session

    def _enforce(self, decision: Decision, judged: _Kwargs, args: _Args, kwargs: _Kwargs) -> tuple[_Args, _Kwargs]:
        if not decision:
            raise PermissionDenied(decision.message)
        if _input(self._signature, args, kwargs) != judged:
            raise PermissionDenied("Permission denied: the arguments were changed while the call waited for approval.")
        if decision.input is not None:
            try:
                args, kwargs = _edited(self._function, self._signature.bind(*args, **kwargs), decision.input)
                about_to_run = ToolCall(self._tool, _input(self._signature, args, kwargs))
                check_validated(self._acting(), decision.input, about_to_run)
            except UnfitEdit as error:
                raise PermissionDenied(str(error)) from None
        if self._tell and decision.remark:
            self._tell(decision.remark)
        return args, kwargs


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


def _edited(
    function: Callable[..., Any], bound: inspect.BoundArguments, input: dict[str, Any]
) -> tuple[_Args, _Kwargs]:
    """Arguments that the edit left alone stay the caller's objects. The others take their parameters' types."""
    bound.apply_defaults()
    rest, parameters = dict(input), bound.signature.parameters

    def value(name: str, original: Any, parameter: inspect.Parameter) -> Any:
        edited = rest.pop(name)
        return original if same_json(as_json(original), edited) else _converted(function, parameter, edited)

    for name, original in list(bound.arguments.items()):
        parameter = parameters[name]
        if parameter.kind is parameter.VAR_KEYWORD:  # the last
            bound.arguments[name] = {key: value(key, original.get(key), parameter) for key in list(rest)}
        elif name in ("self", "cls"):
            continue
        elif name in rest:
            bound.arguments[name] = value(name, original, parameter)
        elif parameter.default is parameter.empty and parameter.kind is not parameter.VAR_POSITIONAL:
            raise UnfitEdit(f"{name} is missing")
        else:
            bound.arguments[name] = () if parameter.default is parameter.empty else parameter.default
    if rest:
        raise UnfitEdit(f"the function has no parameter {', '.join(rest)}")
    return bound.args, bound.kwargs


def _converted(function: Callable[..., Any], parameter: inspect.Parameter, value: Any) -> Any:
    if parameter.annotation is parameter.empty:
        return value
    try:
        kind: Any = get_type_hints(function, include_extras=True)[parameter.name]
        if parameter.kind is parameter.VAR_POSITIONAL:
            kind = GenericAlias(tuple, (kind, ...))
        return TypeAdapter(kind).validate_python(value)
    except ValidationError as error:
        raise UnfitEdit.invalid(error, parameter.name) from None
    except (NameError, TypeError, PydanticUserError):
        raise UnfitEdit(f"the type of {parameter.name} cannot be made from JSON") from None
