"""The thread locks that the current context holds, and writing under them."""

import logging
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from datetime import timedelta
from types import MappingProxyType

from ..aws import scope
from ..aws.items import Key
from ..aws.table import Outcome
from ..errors import DynamoDBLangGraphError, ErrorCode
from ..storage import rows
from ..storage.engine import Storage
from ..storage.leases import Lease, pauses
from . import layout

logger = logging.getLogger(__name__)

DEFAULT_LEASE_SECONDS = 300
_PAST_DEADLINE_SECONDS = 2

# In the context, not on the saver: two callers in one process each write under their own token.
_held: ContextVar[Mapping[tuple[str, str], Lease]] = ContextVar(
    "langgraph_dynamodb_locks", default=MappingProxyType({})
)


def writer(storage: Storage, pk: str) -> Callable[..., Outcome]:
    """`Storage.write` for one thread; under its lock, a write that also checks the lock's token."""
    lease = _held.get().get((storage.table.name, pk))
    return lease.write if lease and not lease.given_up else storage.write


class ThreadLock:
    """One use of a thread's lock. It is not re-entrant: generators and tasks share a context."""

    def __init__(self, storage: Storage, pk: str, wait: timedelta, lease: timedelta | None) -> None:
        self._storage = storage
        self._name = (storage.table.name, pk)
        self._wait = 0.0 if wait == timedelta(0) else rows.duration("wait", wait)
        if lease is not None:
            seconds = rows.duration("lease", lease)
        elif (left := scope.time_left()) is not None:
            seconds = left + _PAST_DEADLINE_SECONDS
        else:
            seconds = DEFAULT_LEASE_SECONDS
        self._lease = Lease(storage, Key(pk, layout.LOCK_SK), seconds)

    @contextmanager
    def hold(self) -> Iterator[None]:
        try:
            with self._holding(self._lease.acquire(self._wait)):
                yield
        finally:
            self._release()

    @asynccontextmanager
    async def ahold(self) -> AsyncIterator[None]:
        import asyncio  # The jobs import this module, and never need it.

        pool, waits = self._storage.pool, pauses(self._storage, self._wait)
        try:
            # Waiting happens on the loop: waiters asleep in the pool could starve the holder of threads.
            while not (acquired := await pool.run(self._lease.acquire)) and (pause := next(waits, None)):
                await asyncio.sleep(pause)
            with self._holding(acquired):
                yield
        finally:
            await pool.run(self._release)

    @contextmanager
    def _holding(self, acquired: bool) -> Iterator[None]:
        if not acquired:
            message = "another caller holds this thread's lock; try again when it has finished, or pass wait="
            raise DynamoDBLangGraphError(
                ErrorCode.CONFLICT, message, operation="lock", table=self._name[0], field="lock"
            )
        _held.set({**_held.get(), self._name: self._lease})
        try:
            yield
        finally:
            # Not `reset`, which fails in a generator that is finished from another context.
            _held.set({name: lease for name, lease in _held.get().items() if lease is not self._lease})

    def _release(self) -> None:
        try:
            self._lease.release()
        except DynamoDBLangGraphError as error:
            # The block's work is stored. Raising would invite the caller to do it twice.
            logger.warning("Could not release a thread's lock (%s); it lapses with its lease", error.code)
