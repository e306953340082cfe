"""Copying a thread: its rows and objects go into a generation that reads as empty until it is published."""

from ..aws.items import Key, Put, Row, Update, equal, unchanged
from ..aws.pool import chunks
from ..aws.table import starting
from ..errors import DynamoDBLangGraphError, ErrorCode
from ..storage import rows
from ..storage.codec import Sealed
from ..storage.engine import RowChanged, Storage
from ..storage.objects import POINTER, pointers
from ..storage.recency import owner_of
from . import layout, locks, retention
from .layout import BORN, EXPIRES, GENERATION, WRITE_ID, WRITTEN
from .threads import Thread, Threads
from .timeline import missing

_ROWS_AT_ONCE = 200


def copy_thread(storage: Storage, threads: Threads, source_id: str, target_id: str) -> None:
    now, source_pk = storage.now(), layout.thread_pk(source_id)
    source = threads.read(source_pk)
    outline = retention.read_outline(storage, source_pk, layout.generation_of(source))
    if not (visible := [] if layout.lapsed(source, now) else outline.in_use(now)):
        return
    if not outline.is_whole(visible):
        raise missing("a row that the source thread needs")
    wanted = outline.needs(visible)
    target = _claim(
        storage, threads, target_id, threads.horizon(now, max(map(rows.kept_until, wanted.values())))
    )
    found = storage.rows(starting(source_pk))
    same = (
        row for row in found if row["SK"] in wanted and row.get(GENERATION) == layout.generation_of(source)
    )
    copied = 0
    for batch in chunks(same, _ROWS_AT_ONCE):
        limit = storage.connection.max_downloads if any(map(pointers, batch)) else _ROWS_AT_ONCE // 8
        copied += len(storage.pool.map(lambda row: _copy_row(storage, threads, row, target), batch, limit))
    if copied < len(wanted):
        raise RowChanged(
            ErrorCode.CONTENTION, "the source thread lost rows while it was being copied; try again"
        )
    # Last: dying before this leaves an expired thread, which the sweep collects.
    values = threads.activity(target_id, owner_of(source or {}), rows.micros(storage.now()))
    unpublished = equal(GENERATION, target.generation) & equal(EXPIRES, 0)
    outcome = locks.writer(storage, target.pk)(Update(layout.thread_key(target.pk), values, unpublished))
    if not outcome and layout.generation_of(outcome.old) != target.generation:
        raise _in_use()


def _in_use() -> DynamoDBLangGraphError:
    message = "the target thread has checkpoints, or is being written; delete it first, or choose another id"
    return DynamoDBLangGraphError(ErrorCode.CONFLICT, message, field="target_thread_id")


def _claim(storage: Storage, threads: Threads, target_id: str, horizon: float) -> Thread:
    """Give the target a new generation that has already expired, so that nobody reads it yet."""
    now, key = storage.now(), layout.thread_key(layout.thread_pk(target_id))
    before = rows.require_ours(storage.table.get(key))
    generation = layout.generation_of(before)
    if not layout.lapsed(before, now) and retention.read_outline(storage, key.pk, generation).newest():
        raise _in_use()
    claim = threads.new_life(target_id, before, horizon, rows.new_id()) | {
        WRITTEN: rows.micros(now),
        EXPIRES: 0,
    }
    outcome = locks.writer(storage, key.pk)(Put(key, claim, unchanged(before, GENERATION, BORN, WRITTEN)))
    if not outcome and layout.generation_of(outcome.old) != claim[GENERATION]:
        raise _in_use()
    target = Thread(target_id, claim, now)
    target.horizon = horizon
    return target


def _copy_row(storage: Storage, threads: Threads, row: Row, target: Thread) -> None:
    key = Key(target.pk, row["SK"])
    copy = row | {GENERATION: target.generation, rows.TTL: rows.ttl_value(target.horizon)}
    for attribute in pointers(row):
        copy |= {attribute: Sealed(storage.load(row, attribute)), attribute + POINTER: None}
    standing = None
    for _ in storage.requester.rounds("copy_thread"):
        put = Put(key, copy, unchanged(standing, GENERATION, WRITE_ID))
        outcome = locks.writer(storage, target.pk)(put, replaces=[standing])
        standing = outcome.old
        # A live row in the way can only be our own earlier attempt.
        if outcome or (standing and not threads.may_overwrite(target, standing)):
            return
