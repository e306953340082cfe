"""`fast_init`: leaves out of a cold start the work that most functions never need."""

import builtins
import contextlib
import copy
import functools
import gc
import sys
import threading
import typing
from collections.abc import Callable, Collection, Iterator, Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType, SimpleNamespace
from typing import Any, NamedTuple

_Run = Callable[[], None]


@contextlib.contextmanager
def fast_init() -> Iterator[None]:
    """Shorten a cold start. Put it around a function's imports and set-up, at module scope.

    Inside the block the garbage collector is paused, and what exists at its end is exempt from later
    collections. What LangChain, LangSmith and botocore prepare on import but seldom use is prepared on
    first use instead, so tracing, `RemoteGraph` and every AWS client still work. A module that is already
    imported, or of a version that was not checked, is left alone.
    """
    with _collector_paused(), _annotations_compiled_once(), _shortcuts():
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


@contextlib.contextmanager
def _shortcuts() -> Iterator[None]:
    finder = _Finder()
    # Behind other import hooks, so that a monitoring agent still sees the modules that it instruments.
    sys.meta_path.insert(sys.meta_path.index(PathFinder), finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)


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


class _Ours:
    """A true value that tells our `defer_build` from one that a model sets itself."""


def _defer_validators(module: ModuleType, run: _Run) -> None:
    """Give the module's models pydantic's `defer_build`, so that each makes its validator on first use."""
    from pydantic import BaseModel

    if "defer_build" in BaseModel.model_config:
        run()
        return
    # A model takes its settings from its direct bases, which may be any of those made so far.
    for config in _configs(BaseModel):
        config.setdefault("defer_build", _Ours)
    try:
        run()
    finally:
        # Models made later, the user's among them, are built as usual.
        for config in _configs(BaseModel):
            if config.get("defer_build") is _Ours:
                del config["defer_build"]


def _configs(model: Any) -> Iterator[dict[str, Any]]:
    yield model.model_config
    for subclass in model.__subclasses__():
        yield from _configs(subclass)


class _Pending(NamedTuple):
    """What a deferred import statement binds, until its module has finished running."""

    library: str
    member: str | None

    def load(self) -> Any:
        if self.member is None:
            return import_module(self.library)
        return getattr(__import__(self.library, fromlist=[self.member]), self.member)


class _Fallback(dict[str, Any]):
    """One module's builtins. Python looks here for a global that the module lacks, which is then imported."""

    def __init__(self, module: ModuleType) -> None:
        super().__init__(vars(builtins))
        self.module = module
        self.pending: dict[str, _Pending] = {}

    def __missing__(self, name: str) -> Any:
        return vars(self.module).setdefault(name, self.pending[name].load())

    def attribute(self, name: str) -> Any:
        if name not in self.pending:
            raise AttributeError(f"module {self.module.__name__!r} has no attribute {name!r}")
        return self.__missing__(name)


def _defer_imports(deferred: Collection[str], module: ModuleType, run: _Run) -> None:
    """Run the module's imports of `deferred`, which only its functions use, when a function needs one.

    Code that looks such a name up gets the real object. Only an evaluated annotation keeps a `_Pending`.
    """

    def import_(name: str, scope: Any, local: Any, members: Sequence[str] | None, level: int) -> Any:
        lazy = [member for member in members or () if name in deferred or f"{name}.{member}" in deferred]
        if lazy:
            pending = {member: _Pending(name, member) for member in members or ()}
            return SimpleNamespace(**{m: p if m in lazy else p.load() for m, p in pending.items()})
        # An import of a missing library must fail as usual: the module may then do without it.
        if name in deferred and PathFinder.find_spec(name):
            return _Pending(name, None)
        return __import__(name, scope, local, members or (), level)

    namespace = vars(module)
    namespace["__builtins__"] = fallback = _Fallback(module)
    # From Python 3.14, a string annotation can be resolved without its module's builtins.
    fallback["__import__"] = import_ if sys.version_info < (3, 14) else __import__
    _defer_validators(module, run)
    fallback["__import__"] = __import__
    fallback.pending = {name: value for name, value in namespace.items() if type(value) is _Pending}
    for name in fallback.pending:
        del namespace[name]
    namespace["__getattr__"] = fallback.attribute


def _defer_client(module: ModuleType, run: _Run) -> None:
    """LangSmith's client, which only tracing needs. Its types' shortcut is set up now, for when it loads."""
    _defer_imports(["langsmith.client", "langsmith._internal._v2_migration_utils"], module, run)
    import_module("langsmith.types")


def _defer_service_list(module: ModuleType, run: _Run) -> None:
    """botocore lists every service to check one name. Have it do so only if that model is missing."""
    run()
    load = module.Loader.load_service_model

    @functools.wraps(load)
    def load_service_model(self: Any, service_name: str, *arguments: Any, **options: Any) -> Any:
        trusting = copy.copy(self)
        trusting.list_available_services = lambda type_name: [service_name]
        with contextlib.suppress(module.DataNotFoundError, TypeError):
            return load(trusting, service_name, *arguments, **options)
        return load(self, service_name, *arguments, **options)

    module.Loader.load_service_model = load_service_model


class _Shortcut(NamedTuple):
    distribution: str
    execute: Callable[[ModuleType, _Run], None]


# The releases whose source the shortcuts were checked against.
_CHECKED = {
    "botocore": "1.45.11",
    "langchain": "1.7.1",
    "langchain-aws": "1.10.6",
    "langchain-core": "1.9.8",
    "langgraph-prebuilt": "1.2.0",
    "langgraph-sdk": "0.4.17",
    "langsmith": "0.18.4",
    "pydantic": "2.14.4",
}
_IMPORTS = {
    "langchain_core.language_models.llms": ["tenacity", "yaml"],
    "langchain_core.prompts.base": ["yaml"],
    "langchain_core.tracers.langchain": ["langsmith.Client", "tenacity"],
    "langchain_core.utils.utils": ["requests"],
    "langchain_core.vectorstores.in_memory": ["numpy"],
    "langchain_core.vectorstores.utils": ["numpy"],
    "langsmith.run_helpers": ["langsmith.client"],
    "langsmith.utils": ["langsmith._httpx", "requests"],
}
_FOR_MODULES = {
    "botocore.loaders": _Shortcut("botocore", _defer_service_list),
    "langgraph.prebuilt": _Shortcut("langgraph-prebuilt", _defer_validators),
    "langgraph_sdk": _Shortcut("langgraph-sdk", functools.partial(_defer_package, ["auth.types"])),
    "langsmith.run_trees": _Shortcut("langsmith", _defer_client),
    "langsmith.types": _Shortcut("langsmith", functools.partial(_defer_package, ["run_select_field"])),
} | {
    name: _Shortcut(name.partition(".")[0].replace("_", "-"), functools.partial(_defer_imports, deferred))
    for name, deferred in _IMPORTS.items()
}
_FOR_PACKAGES = {
    package: _Shortcut(package.replace("_", "-"), _defer_validators)
    for package in ("langchain", "langchain_aws", "langchain_core", "langsmith")
}


def _shortcut_for(name: str) -> _Shortcut | None:
    return _FOR_MODULES.get(name) or _FOR_PACKAGES.get(name.partition(".")[0])


class _Finder:
    def __init__(self) -> None:
        self._is_checked = functools.cache(_is_checked)

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        shortcut = _shortcut_for(name)
        if shortcut is None or not all(map(self._is_checked, (shortcut.distribution, "pydantic"))):
            return None
        spec = PathFinder.find_spec(name, path)
        if spec is None or type(spec.loader) is not SourceFileLoader:
            return None
        spec.loader = _Loader(name, spec.loader.path, shortcut)
        return spec


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: str, shortcut: _Shortcut) -> None:
        super().__init__(name, path)
        self._shortcut = shortcut

    def exec_module(self, module: ModuleType) -> None:
        self._shortcut.execute(module, functools.partial(super().exec_module, module))


def _is_checked(distribution: str) -> bool:
    from importlib import metadata  # Slow to import, so not before a shortcut is in question.

    try:
        return metadata.version(distribution) == _CHECKED[distribution]
    except metadata.PackageNotFoundError:
        return False
