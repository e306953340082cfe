"""State that must not survive a fork or a SnapStart restore: sockets, threads, caches, randomness."""

import contextlib
import functools
import os
import random
import threading
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")

_epoch = 0
_building = threading.RLock()


def after_restore() -> None:
    """Drop every `PerProcess` value, and reseed `random`, which LangGraph's checkpoint ids come from."""
    global _epoch, _building
    _epoch += 1
    _building = threading.RLock()
    random.seed()


@functools.cache
def _register_hooks() -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=after_restore)
    with contextlib.suppress(ImportError):  # Only Lambda's runtime ships this module.
        from snapshot_restore_py import register_after_restore

        register_after_restore(after_restore)


class PerProcess(Generic[T]):
    """A value that is built on first use, and again after a fork or a restore."""

    def __init__(self, build: Callable[[], T]) -> None:
        _register_hooks()
        self._build = build
        self._built: tuple[int, T] | None = None

    def get(self) -> T:
        built = self._built
        if built is None or built[0] != _epoch:
            with _building:
                built = self._built
                if built is None or built[0] != _epoch:
                    built = self._built = (_epoch, self._build())
        return built[1]

    def take(self) -> T | None:
        """Forget the value, and return it if this process built it."""
        built, self._built = self._built, None
        return built[1] if built is not None and built[0] == _epoch else None
