"""Puts some of a module's import statements off until their names are used."""

import builtins
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.machinery import PathFinder
from types import ModuleType, SimpleNamespace
from typing import Any, NamedTuple


def defer_imports(deferred: Sequence[str], module: ModuleType, run: Callable[[], None]) -> None:
    """Run the module's imports of what is in or under `deferred` when a function, or an importer, needs one.

    Code that looks such a name up gets the real object. Only an evaluated annotation keeps a `_Pending`.
    """
    if sys.version_info >= (3, 14):
        # A string annotation can then be resolved without its module's builtins.
        run()
        return
    prefixes = tuple(f"{name}." for name in deferred)

    def import_(name: str, scope: Any, local: Any, members: Sequence[str] | None, level: int) -> Any:
        lazy = [member for member in members or () if f"{name}.{member}.".startswith(prefixes)]
        if lazy:
            pending = {member: _Pending(name, member) for member in members or ()}
            return SimpleNamespace(**{m: p if m in lazy else p.load() for m, p in pending.items()})
        # An import of a missing library must fail as usual: the module may then do without it.
        if f"{name}.".startswith(prefixes) and PathFinder.find_spec(name.partition(".")[0]):
            return _Pending(name, None)
        return __import__(name, scope, local, members or (), level)

    namespace = vars(module)
    namespace["__builtins__"] = fallback = _Fallback(module)
    fallback["__import__"] = import_
    run()
    fallback["__import__"] = __import__
    fallback.take_over()


class _Pending(NamedTuple):
    """What a deferred import statement binds, until its module has finished running."""

    library: str
    member: str | None

    def load(self) -> Any:
        if self.member is None:
            return __import__(self.library)
        return getattr(__import__(self.library, fromlist=[self.member]), self.member)


class _Fallback(dict[str, Any]):
    """One module's builtins. Python looks here for a global that the module lacks, which is then imported."""

    def __init__(self, module: ModuleType) -> None:
        super().__init__(vars(builtins))
        self._module = module
        self._pending: dict[str, _Pending] = {}
        self._own_getattr: Callable[[str], Any] | None = None

    def __missing__(self, name: str) -> Any:
        return vars(self._module).setdefault(name, self._pending[name].load())

    def take_over(self) -> None:
        """Remove the module's pending names, and answer for them."""
        namespace = vars(self._module)
        self._pending = {name: value for name, value in namespace.items() if type(value) is _Pending}
        for name in self._pending:
            del namespace[name]
        self._own_getattr = namespace.get("__getattr__")
        namespace.update(__getattr__=self._attribute, __dir__=lambda: list(self._pending | namespace))

    def _attribute(self, name: str) -> Any:
        if name in self._pending:
            return self.__missing__(name)
        # The imports would also have made a package's submodules its attributes.
        submodule = f"{self._module.__name__}.{name}"
        if "__path__" in vars(self._module) and PathFinder.find_spec(submodule, self._module.__path__):
            return import_module(submodule)
        if self._own_getattr:
            return self._own_getattr(name)
        raise AttributeError(f"module {self._module.__name__!r} has no attribute {name!r}")
