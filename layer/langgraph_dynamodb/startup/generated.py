"""Bytecode for the source that `dataclasses`, `namedtuple` and `typing` generate, which no `.pyc` holds.

The layer's build saves what its libraries generate. Code is looked up by its whole source, so any other
release of a library, or of Python, at worst compiles its own.
"""

import collections
import contextlib
import dataclasses
import marshal
import os
import sys
import typing
from collections.abc import Iterator
from types import CodeType
from typing import Any

_FILE_NAME = f"generated.{sys.implementation.cache_tag}.bin"


class Codes(dict[tuple[Any, ...], CodeType]):
    """Code by the arguments that compile it. The methods stand in for the builtins of their names."""

    def __missing__(self, arguments: tuple[Any, ...]) -> CodeType:
        return self.setdefault(arguments, compile(*arguments))

    def compile(self, *arguments: Any, **options: Any) -> Any:
        return compile(*arguments, **options) if options else self[arguments]

    def exec(self, source: Any, *scopes: Any, **options: Any) -> None:
        exec(self[source, "<string>", "exec"] if isinstance(source, str) else source, *scopes, **options)

    def eval(self, source: Any, *scopes: Any, **options: Any) -> Any:
        code = self[source, "<string>", "eval"] if isinstance(source, str) else source
        return eval(code, *scopes, **options)

    def save(self, folder: str) -> None:
        with open(os.path.join(folder, _FILE_NAME), "wb") as file:
            marshal.dump(dict(sorted(self.items())), file)


@contextlib.contextmanager
def compiled_once(folder: str = os.path.dirname(__file__)) -> Iterator[Codes]:
    """Inside the block, generated source is compiled only if it is new, and was not saved in `folder`."""
    codes = Codes()
    with contextlib.suppress(FileNotFoundError), open(os.path.join(folder, _FILE_NAME), "rb") as file:
        codes.update(marshal.loads(file.read()))
    with contextlib.ExitStack() as undo:
        for module, name in ((typing, "compile"), (dataclasses, "exec"), (collections, "eval")):
            if not hasattr(module, name):
                setattr(module, name, getattr(codes, name))
                undo.callback(delattr, module, name)
        yield codes
