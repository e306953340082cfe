"""The import hook that runs a module through its shortcuts, if it belongs to a checked release."""

import contextlib
import functools
import os
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

from .shortcuts import CHECKED, Release, Shortcut, shortcuts_for


@contextlib.contextmanager
def shortcuts_taken() -> Iterator[None]:
    finder = _Finder()
    # Behind other import hooks, so that a monitoring agent still sees the modules that it instruments.
    sys.meta_path.insert(sys.meta_path.index(PathFinder), finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)


class _Finder:
    def __init__(self) -> None:
        self._home = functools.cache(home_of)

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        parts = name.split(".")
        release = CHECKED.get(".".join(parts[:2])) or CHECKED.get(parts[0])
        if release is None:
            return None
        shortcuts = shortcuts_for(name, release)
        if not shortcuts or not all(self._home(CHECKED[base]) for base in release.builds_on):
            return None
        home, spec = self._home(release), PathFinder.find_spec(name, path)
        if home is None or spec is None or type(spec.loader) is not SourceFileLoader:
            return None
        # A copy that lies elsewhere, without a record of its own, is of no known version.
        if not os.path.abspath(spec.loader.path).startswith(os.path.join(home, *parts)):
            return None
        spec.loader = _Loader(name, spec.loader.path, shortcuts)
        return spec


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: str, shortcuts: Sequence[Shortcut]) -> None:
        super().__init__(name, path)
        self._shortcuts = shortcuts

    def exec_module(self, module: ModuleType) -> None:
        run = functools.partial(super().exec_module, module)
        for shortcut in self._shortcuts:
            run = functools.partial(shortcut, module, run)
        run()


def home_of(release: Release) -> str | None:
    """The first folder on the path that records the distribution, if it records this release and no other.

    Only the records' names are read: `importlib.metadata` would parse a README for each version.
    """
    prefix = f"{release.distribution.replace('-', '_')}-"
    for folder in map(os.path.abspath, sys.path):
        with contextlib.suppress(OSError):
            names = (name.lower() for name in os.listdir(folder) if name.endswith("-info"))
            if records := [name for name in names if name.startswith(prefix)]:
                return folder if records == [f"{prefix}{release.version}.dist-info"] else None
    return None
