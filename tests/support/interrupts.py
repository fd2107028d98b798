"""Ctrl-C at a chosen step of the main thread."""

import dis
import itertools
import sys


def interrupt_at(step, work, kept):
    """Raises KeyboardInterrupt at the step-th point where a signal handler can run. False if the work has fewer.

    The interrupt is appended to `kept`, so that its traceback stays alive, as in a REPL.
    """
    steps = itertools.count()

    def interrupt(frame, event, _argument):
        if (event == "call" or (event == "c_return" and not _is_entering_with(frame))) and next(steps) == step:
            raise KeyboardInterrupt

    try:
        sys.setprofile(interrupt)
        work()
        sys.setprofile(None)
    except KeyboardInterrupt as error:
        kept.append(error)
    return next(steps) > step


def _is_entering_with(frame):
    """Since Python 3.14 a profiler hears of the `__enter__` that `with` calls, but no signal handler runs after it."""
    return frame.f_code.co_code[frame.f_lasti - 2] == dis.opmap.get("LOAD_SPECIAL")
