"""`fast_init`: leaves out of a cold start the work that most functions never need."""

import builtins
import contextlib
import functools
import gc
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any, NamedTuple

_Run = Callable[[], None]


@contextlib.contextmanager
def fast_init() -> Iterator[None]:
    """Shorten a cold start. Put it around a function's imports and set-up, at module scope.

    Inside the block the garbage collector is paused, and what exists at its end is exempt from later
    collections. Parts of LangSmith, the LangGraph SDK and numpy that a graph imports but does not run are
    loaded on first use instead, so tracing and `RemoteGraph` still work. A module that is already
    imported, or of a version other than the layer's, is left alone.
    """
    finder = _Finder()
    collecting = gc.isenabled()
    gc.disable()
    sys.meta_path.insert(0, finder)
    try:
        yield
        # Otherwise the next collection would walk every module's objects, and undo the gain.
        gc.freeze()
    finally:
        sys.meta_path.remove(finder)
        if collecting:
            gc.enable()


def _defer_package(submodules: Sequence[str], package: ModuleType, run: _Run) -> None:
    """Import only `submodules`, and run the package's `__init__`, all re-exports, when more is asked for."""
    for submodule in submodules:
        import_module(f"{package.__name__}.{submodule}")
    namespace = vars(package)
    # Importing any other submodule reads `__path__`. So `__init__` still runs before it, and import
    # cycles resolve in their usual order.
    path = namespace.pop("__path__")
    # No lock, which could deadlock with the import system's: two threads may both run the re-exports.
    running: set[int] = set()

    def finish() -> None:
        namespace["__path__"] = path
        running.add(threading.get_ident())
        try:
            run()
        finally:
            running.discard(threading.get_ident())
        namespace.pop("__getattr__", None)
        namespace.pop("__dir__", None)

    def get(name: str) -> Any:
        if threading.get_ident() not in running:
            finish()
        if name not in namespace:
            raise AttributeError(f"module {package.__name__!r} has no attribute {name!r}")
        return namespace[name]

    def names() -> list[str]:
        finish()
        return list(namespace)

    namespace.update(__getattr__=get, __dir__=names)


def _defer_models(module: ModuleType, run: _Run) -> None:
    """Give the module's models pydantic's `defer_build`, so that each makes its validator on first use."""
    from pydantic import BaseModel

    BaseModel.model_config["defer_build"] = True
    try:
        run()
    finally:
        del BaseModel.model_config["defer_build"]
    for model in vars(module).values():
        if isinstance(model, type) and issubclass(model, BaseModel):
            # Subclasses made later, `RunTree` among them, are built as usual.
            model.model_config.pop("defer_build", None)


def _defer_numpy(module: ModuleType, run: _Run) -> None:
    """Answer this one module's `import numpy` with a stand-in that imports it on first use."""
    stand_in = ModuleType("numpy")
    vars(stand_in)["__getattr__"] = lambda name: getattr(import_module("numpy"), name)

    def import_(name: str, *arguments: Any) -> ModuleType:
        # Without numpy the import must fail as usual: the module then does without it.
        wanted = name == "numpy" and PathFinder.find_spec(name)
        return stand_in if wanted else builtins.__import__(name, *arguments)

    vars(module)["__builtins__"] = vars(builtins) | {"__import__": import_}
    run()


class _Shortcut(NamedTuple):
    versions: Mapping[str, str]
    """The releases whose source it was checked against."""
    execute: Callable[[ModuleType, _Run], None]


_LANGSMITH = {"langsmith": "0.18.4"}
_LANGCHAIN_CORE = {"langchain-core": "1.9.8"}
_SHORTCUTS = {
    "langchain_core.vectorstores.in_memory": _Shortcut(_LANGCHAIN_CORE, _defer_numpy),
    "langchain_core.vectorstores.utils": _Shortcut(_LANGCHAIN_CORE, _defer_numpy),
    "langsmith.types": _Shortcut(_LANGSMITH, functools.partial(_defer_package, ["run_select_field"])),
    "langsmith.schemas": _Shortcut(_LANGSMITH | {"pydantic": "2.14.4"}, _defer_models),
    "langgraph_sdk": _Shortcut(
        {"langgraph-sdk": "0.4.17"}, functools.partial(_defer_package, ["auth.types"])
    ),
}


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if name not in _SHORTCUTS or not _installed(_SHORTCUTS[name].versions):
            return None
        spec = PathFinder.find_spec(name, path)
        if spec is None or not isinstance(spec.loader, SourceFileLoader):
            return None
        spec.loader = _Loader(name, spec.loader.path)
        return spec


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        _SHORTCUTS[self.name].execute(module, functools.partial(super().exec_module, module))


def _installed(versions: Mapping[str, str]) -> bool:
    from importlib import metadata  # Slow to import, and the maintenance handlers never get here.

    try:
        return all(metadata.version(name) == version for name, version in versions.items())
    except metadata.PackageNotFoundError:
        return False
