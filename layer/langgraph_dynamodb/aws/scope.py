"""Deadline, cancellation and usage, carried in a context variable.

LangGraph copies the context into its background threads and so does our pool, so a scope that a handler
opens covers every request made on its behalf.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, fields, replace
from typing import Any

from ..errors import DynamoDBLangGraphError, ErrorCode

METRICS_NAMESPACE = "LangGraphDynamoDB"

_adding = threading.Lock()
_CANCELLATION_POLL = 0.05


@dataclass
class Usage:
    """What calls cost. Bytes are request and response bodies; capacity units are as DynamoDB reports them."""

    requests: int = 0
    retries: int = 0
    read_units: float = 0.0
    write_units: float = 0.0
    bytes_sent: int = 0
    bytes_received: int = 0
    request_seconds: float = 0.0
    """Summed over requests, so parallel requests can add up to more than the elapsed time."""


_COUNTERS = [counter.name for counter in fields(Usage)]


@dataclass(frozen=True)
class _Scope:
    ends: float | None = None
    cancellations: tuple[threading.Event, ...] = ()
    meters: tuple[Usage, ...] = ()


_OPEN = _Scope()
_scope: ContextVar[_Scope] = ContextVar("langgraph_dynamodb_scope", default=_OPEN)


@contextmanager
def _narrowed(**changes: Any) -> Iterator[None]:
    token = _scope.set(replace(_scope.get(), **changes))
    try:
        yield
    finally:
        _scope.reset(token)


@contextmanager
def within(seconds: float) -> Iterator[None]:
    """Stop requests `seconds` from now, or sooner if an enclosing scope does."""
    left = time_left()
    with _narrowed(ends=time.monotonic() + (seconds if left is None else min(seconds, left))):
        yield


@contextmanager
def reprieve(seconds: float) -> Iterator[None]:
    """Allow `seconds` for cleaning up, such as releasing a lease, after a deadline or a cancellation."""
    with _narrowed(ends=time.monotonic() + max(seconds, time_left() or 0), cancellations=()):
        yield


@contextmanager
def cancellable(cancelled: threading.Event) -> Iterator[None]:
    """Stop requests once `cancelled` is set."""
    with _narrowed(cancellations=(*_scope.get().cancellations, cancelled)):
        yield


@contextmanager
def track_usage() -> Iterator[Usage]:
    """Count what the calls inside the block cost. Blocks may nest."""
    usage = Usage()
    with _narrowed(meters=(*_scope.get().meters, usage)):
        yield usage


def time_left() -> float | None:
    """Seconds until the deadline, or `None` without one."""
    ends = _scope.get().ends
    return None if ends is None else ends - time.monotonic()


def check(after: float = 0.0, **context: Any) -> None:
    """Raise `ABORTED` if the call was cancelled, or the deadline falls within `after` seconds."""
    if any(cancelled.is_set() for cancelled in _scope.get().cancellations):
        raise DynamoDBLangGraphError(ErrorCode.ABORTED, "the call was cancelled", **context)
    left = time_left()
    if left is not None and left <= after:
        message = "stopped for the deadline; allow more time, or do less in one invocation"
        raise DynamoDBLangGraphError(ErrorCode.ABORTED, message, **context)


def wait(seconds: float, sleep: Callable[[float], None], **context: Any) -> None:
    """Sleep, unless that would pass the deadline. A cancellation cuts it short. Either raises `ABORTED`."""
    check(after=seconds, **context)
    while _scope.get().cancellations and seconds > _CANCELLATION_POLL:
        sleep(_CANCELLATION_POLL)
        seconds -= _CANCELLATION_POLL
        check(**context)
    sleep(seconds)


def record(cost: Usage) -> None:
    """Add one request's cost to every open `track_usage` block."""
    for meter in _scope.get().meters:
        with _adding:
            for name in _COUNTERS:
                setattr(meter, name, getattr(meter, name) + getattr(cost, name))
