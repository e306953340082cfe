"""`fast_init`: leaves out of a cold start the work that most functions never need."""

import contextlib
import functools
import gc
import sys
import typing
from collections.abc import Iterator

from .hook import shortcuts_taken


@contextlib.contextmanager
def fast_init() -> Iterator[None]:
    """Shorten a cold start. Put it around a function's imports and set-up, at module scope.

    Inside the block the garbage collector is paused, and what exists at its end is exempt from later
    collections. What LangChain, LangSmith and botocore prepare on import but seldom use is prepared on
    first use instead, so tracing, `RemoteGraph` and every AWS client still work. A module that is already
    imported, or of a version that was not checked, is left alone.
    """
    with _collector_paused(), _annotations_compiled_once(), shortcuts_taken():
        yield


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
        # Otherwise the next collection would walk every module's objects, and undo the gain.
        gc.freeze()
    finally:
        if collecting:
            gc.enable()


@contextlib.contextmanager
def _annotations_compiled_once() -> Iterator[None]:
    """Before Python 3.14, `typing` compiles every string annotation anew, and most of them are repeats."""
    namespace = vars(typing)
    if sys.version_info >= (3, 14) or "compile" in namespace:
        yield
        return
    namespace["compile"] = functools.cache(compile)
    try:
        yield
    finally:
        del namespace["compile"]
