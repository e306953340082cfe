"""What the saver, the store, the chat history and the factory have in common."""

import copy
import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Self, TypeVar, cast

from ..errors import DynamoDBLangGraphError
from .engine import Storage

Method = TypeVar("Method", bound=Callable[..., Any])


class Adapter:
    """A handle on a `storage`, with `close()` and both kinds of `with`."""

    storage: Storage

    def close(self) -> None:
        """Release the threads and clients that this adapter made. Shared and injected ones stay open."""
        self.storage.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    def __deepcopy__(self, _: object) -> Self:
        return copy.copy(self)  # The data is in the table, and clients cannot be copied.

    @contextmanager
    def _locating(self, operation: str) -> Iterator[None]:
        """Give an error that no request caused the name of the call, and the table."""
        try:
            yield
        except DynamoDBLangGraphError as error:
            found = error.context
            error.context = replace(
                found, operation=found.operation or operation, table=found.table or self.storage.table.name
            )
            raise


def located(method: Method) -> Method:
    """Run an adapter's public method under `_locating`."""

    @functools.wraps(method)
    def call(self: Adapter, *args: Any, **kwargs: Any) -> Any:
        with self._locating(method.__name__):
            return method(self, *args, **kwargs)

    return cast(Method, call)
