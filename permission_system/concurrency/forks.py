"""Lets objects prepare for `os.fork`, and start afresh in the child.

A child has copies of every lock, connection and queue, but none of the threads that were using them. Methods are held
weakly, so registering one keeps nothing alive.
"""

import logging
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from functools import cached_property, partial
from types import FrameType
from typing import Any
from weakref import ref

_LOADING_SECONDS = 10.0

log = logging.getLogger("permission_system")

_Methods = dict[object, tuple[ref[Any], Callable[[Any], object]]]

_before: _Methods = {}
_after: _Methods = {}
_during: list[Callable[[], AbstractContextManager[Any]]] = []
_held: dict[tuple[int, int], ExitStack] = {}  # by the process and thread that is forking


def before_fork(method: Callable[[], object]) -> None:
    """Call this bound method in the parent, to wait for work that the child could not finish."""
    _add(_before, method)


def after_fork(method: Callable[[], object]) -> None:
    """Call this bound method in the child, in the order of registration. It must be quick, and take no old lock."""
    _add(_after, method)


def during_fork(context: Callable[[], AbstractContextManager[Any]]) -> None:
    """Fork inside this context. Only the parent leaves it."""
    _during.append(context)


def _add(methods: _Methods, method: Any) -> None:
    """Unlike a `WeakMethod`, this runs no Python code when its object goes: that could swallow a Ctrl-C."""
    key = object()
    methods[key] = ref(method.__self__, partial(methods.pop, key)), method.__func__


def _call_each(methods: _Methods) -> None:
    for reference, function in methods.copy().values():
        try:
            if (owner := reference()) is not None:
                function(owner)
        except Exception:
            log.exception("A step around a fork failed")


def _prepare() -> None:
    held = _held[os.getpid(), threading.get_ident()] = ExitStack()
    _call_each(_before)
    _wait_for_loading()  # it can take long, so first with nothing held
    for context in _during:
        held.enter_context(context())
    _wait_for_loading()


def _wait_for_loading() -> None:
    """We import modules and build models at their first use. A child would wait forever for another thread's."""
    deadline, own = time.monotonic() + _LOADING_SECONDS, threading.get_ident()
    while any(_is_loading(frame) for thread, frame in sys._current_frames().items() if thread != own):
        if time.monotonic() > deadline:
            return
        time.sleep(0.01)


def _is_loading(frame: FrameType | None) -> bool:
    """Only what our code has begun counts: a whole program may run inside an import."""
    while frame and frame.f_code.co_name not in ("_find_and_load", "model_rebuild"):
        frame = frame.f_back
    while frame and not str(frame.f_globals.get("__name__")).startswith("permission_"):
        frame = frame.f_back
    return frame is not None


def _resume_parent() -> None:
    _held.pop((os.getpid(), threading.get_ident())).close()


def _unlock_cached_properties() -> None:
    """Before Python 3.12 each has one lock for all instances, which another thread may have held at the fork."""
    modules = [module for name, module in sys.modules.copy().items() if name.startswith("permission_system.")]
    for kind in {each for module in modules for each in vars(module).values() if isinstance(each, type)}:
        for member in vars(kind).values():
            if isinstance(member, cached_property):
                vars(member)["lock"] = threading.RLock()


if sys.version_info < (3, 12):
    os.register_at_fork(after_in_child=_unlock_cached_properties)
os.register_at_fork(before=_prepare, after_in_parent=_resume_parent, after_in_child=lambda: _call_each(_after))
