"""Reading a session's batches, newest first, with every gap noticed."""

from collections.abc import Callable, Iterator

from ..aws.items import Row, key_of
from ..errors import DynamoDBLangGraphError, ErrorCode
from ..storage.engine import RowChanged, Storage
from . import layout

OnLoss = Callable[[DynamoDBLangGraphError], None]


def same_session(storage: Storage, session: Row) -> bool:
    """Whether a session that was read earlier has neither been cleared nor expired since."""
    current = layout.live(storage.get(key_of(session)), storage.now())
    return current is not None and current[layout.GENERATION] == session[layout.GENERATION]


def newest_first(
    storage: Storage, session: Row, *, before: int | None, page_size: int | None, on_loss: OnLoss
) -> Iterator[Row]:
    """The batches that hold a message from before a time, fetched as needed. Call it under `rereading`.

    `on_loss` is given the error for each gap, and raises it or lets the walk go on.
    """
    expected = _start(storage, session, before)
    if expected == layout.NO_BATCH:
        return
    span = layout.batch_range(session, layout.NO_BATCH, expected)
    for batch in storage.rows(span, descending=True, limit=page_size):
        if layout.last_at(batch) < expected:
            on_loss(_missing(storage, session, expected))
        yield batch
        if (expected := batch[layout.PREVIOUS]) == layout.NO_BATCH:
            return
    on_loss(_missing(storage, session, expected))


def _start(storage: Storage, session: Row, before: int | None) -> int:
    """The newest batch to read. Only the batch after it can say which that is, if it is missing."""
    newest: int = session[layout.NEWEST]
    if before is None or before > newest:
        return newest
    span = layout.batch_range(session, max(before, layout.NO_BATCH), newest)
    edge = next(storage.rows(span, attributes=(layout.COUNT, layout.PREVIOUS), limit=1), None)
    if edge is None:
        return newest
    previous: int = edge[layout.PREVIOUS]
    return layout.last_at(edge) if layout.first_at(edge) < before else previous


def _missing(storage: Storage, session: Row, last_at: int) -> DynamoDBLangGraphError:
    """The error for a batch that a Query did not find, unless the read merely has to start again."""
    # A Query can see part of a transaction, and a GetItem cannot.
    if storage.get(layout.batch_key(session, last_at)) or not same_session(storage, session):
        raise RowChanged(ErrorCode.CONTENTION, "the session changed while it was being read; try again")
    message = "a row of the session's messages is gone; restore it, or call reconcile_message_count"
    return DynamoDBLangGraphError(ErrorCode.EXPIRED_ANCESTOR, message, table=storage.table.name)
