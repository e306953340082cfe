"""Runs a module's own code, `run`, or most of it, only when something asks for a name that it lacks."""

import builtins
import contextlib
import threading
from collections.abc import Callable, Sequence
from importlib import import_module
from types import ModuleType
from typing import Any


def defer_package(submodules: Sequence[str], package: ModuleType, run: Callable[[], None]) -> None:
    """Import only `submodules`, and leave the package's `__init__`, all re-exports, for later."""
    for submodule in submodules:
        import_module(f"{package.__name__}.{submodule}")
    # Importing any other submodule reads `__path__`. So `__init__` still runs before it, and import
    # cycles resolve in their usual order.
    path = vars(package).pop("__path__")

    def finish() -> None:
        package.__path__ = path
        run()

    _finish_on_use(package, finish)


class _FarEnough(BaseException):
    """Ends a module's first run."""


def defer_classes(first: str, module: ModuleType, run: Callable[[], None]) -> None:
    """Run a module of definitions up to the class `first`. Later it runs again, and keeps its classes.

    What stands before `first` must refer to nothing after it.
    """
    made: dict[str, type] = {}
    stop_at: str | None = first

    def build_class(body: Any, name: str, *bases: Any, **options: Any) -> type:
        if name == stop_at:
            raise _FarEnough
        known = made.get(body.__qualname__)
        return known or made.setdefault(body.__qualname__, __build_class__(body, name, *bases, **options))

    vars(module)["__builtins__"] = vars(builtins) | {"__build_class__": build_class}
    with contextlib.suppress(_FarEnough):
        run()
    stop_at = None
    _finish_on_use(module, run, lacks="__path__")


def _finish_on_use(module: ModuleType, run: Callable[[], None], lacks: str = "") -> None:
    """`lacks` is a name that the import system asks for, and that `run` would not define."""
    namespace = vars(module)
    # No lock, which could deadlock with the import system's: two threads may both run the code.
    running: set[int] = set()

    def finish() -> None:
        running.add(threading.get_ident())
        try:
            run()
        finally:
            running.discard(threading.get_ident())
        namespace.pop("__getattr__", None)
        namespace.pop("__dir__", None)

    def get(name: str) -> Any:
        if name != lacks and threading.get_ident() not in running:
            finish()
        if name not in namespace:
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
        return namespace[name]

    def names() -> list[str]:
        finish()
        return list(namespace)

    namespace.update(__getattr__=get, __dir__=names)
