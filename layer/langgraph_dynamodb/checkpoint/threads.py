"""The thread's row: its generation, its expiry and its place in the listings.

Every row of a thread is written with the thread's *horizon* as its `ttl`. A run that would keep the thread
alive past the horizon first moves it, and renews what the thread still needs. A horizon never moves back.
"""

import math
import threading
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from ..aws.items import Action, Expression, Put, Row, Update, unchanged, without_blanks
from ..aws.table import Outcome
from ..errors import DynamoDBLangGraphError, ErrorCode
from ..storage import keys, rows
from ..storage.engine import Storage
from ..storage.recency import Page, Recency, owner_of
from . import layout, locks, retention
from .layout import BORN, EXPIRES, GENERATION, HORIZON, RECHECK, WRITTEN

# The horizon stays this far past the thread's logical end, which covers every run still in flight.
_MARGIN = 2 * rows.GRACE


@dataclass(frozen=True)
class ThreadInfo:
    """One entry of `DynamoDBSaver.list_threads`. `updated_at` is when its last run first wrote."""

    thread_id: str
    created_at: datetime
    updated_at: datetime
    expires_at: datetime | None
    owner: str | None


def erased() -> DynamoDBLangGraphError:
    message = "the thread was deleted, or expired, after this run read it; start the run again"
    return DynamoDBLangGraphError(ErrorCode.CONFLICT, message, field="thread_id")


def _life(row: Row | None) -> tuple[Any, Any]:
    return (row.get(GENERATION), row.get(BORN)) if row else (None, None)


def _has_run(row: Row | None) -> bool:
    return row is not None and WRITTEN in row


class Thread:
    """One life of a thread, as this process last saw it. Writes inherit their generation from it."""

    def __init__(self, thread_id: str, row: Row | None, now: float) -> None:
        self.id = thread_id
        self.pk = layout.thread_pk(thread_id)
        self.row = row
        self.restart = layout.lapsed(row, now)
        """It was read as empty because it had expired, so its first write starts a new generation."""
        self.horizon = layout.horizon_of(row) if row and _has_run(row) and not self.restart else 0.0
        self.confirmed = now
        self.refreshed = -math.inf
        self.lock = threading.Lock()

    @property
    def generation(self) -> str | None:
        return layout.generation_of(self.row)

    def is_life_of(self, other: "Thread") -> bool:
        return _life(self.row) == _life(other.row)

    def stamp(self, now: float) -> Row:
        """The attributes of every row written into this thread."""
        return {
            GENERATION: self.generation,
            WRITTEN: rows.micros(now),
            rows.TTL: rows.ttl_value(self.horizon),
        }

    def see(self, row: Row | None, now: float) -> bool:
        """Take in a new reading of the row. False, and in doubt, if it shows another life."""
        with self.lock:
            if _life(row) != _life(self.row) or layout.lapsed(row, now) != self.restart:
                self.doubt()
                return False
            if row and self.row and row.get(WRITTEN, 0) > self.row.get(WRITTEN, 0):
                self.row, self.horizon = row, max(self.horizon, layout.horizon_of(row))
            self.confirmed = now
            return True

    def doubt(self) -> None:
        """Have the next write check the generation first."""
        self.confirmed = self.refreshed = -math.inf


class Threads:
    """Keeps threads' rows current around the writes of one saver."""

    def __init__(self, storage: Storage, ttl: float) -> None:
        self._storage = storage
        self._recency = Recency(storage, layout.KIND, layout.THREAD_SK)
        self.ttl = ttl

    def read(self, pk: str) -> Row | None:
        return self._storage.get(layout.thread_key(pk))

    def page(self, owner: object, limit: int, cursor: str | None) -> Page[ThreadInfo]:
        now = self._storage.now()

        def describe(row: Row) -> ThreadInfo | None:
            if layout.lapsed(row, now):
                return None
            expires = rows.as_datetime(row[EXPIRES]) if EXPIRES in row else None
            times = rows.as_datetime(row[BORN]), rows.as_datetime(row[WRITTEN]), expires
            return ThreadInfo(keys.partition_text(row), *times, owner_of(row))

        return self._recency.page(describe, owner=owner, limit=limit, cursor=cursor)

    def expiry(self, now: float) -> int | None:
        return None if self.ttl == rows.FOREVER else rows.micros(now + self.ttl)

    def horizon(self, now: float, current: float = 0.0) -> float:
        """The horizon that a run at `now` needs: the current one while it is far enough."""
        if now + self.ttl + _MARGIN <= current:
            return current
        return rows.ttl_value(now + self.ttl + rows.slack(self.ttl)) or rows.FOREVER

    def activity(self, thread_id: str, owner: str | None, at: int) -> Row:
        """The attributes that record a run at `at` microseconds."""
        listed = self._recency.index_keys(layout.thread_pk(thread_id), at, owner)
        return {WRITTEN: at, EXPIRES: self.expiry(at / 1_000_000), **listed}

    def new_life(self, thread_id: str, before: Row | None, horizon: float, generation: str | None) -> Row:
        """A thread's row for a first run. It outlasts every other row, those of earlier lives too."""
        outlasts = max(horizon + rows.GRACE, rows.kept_until(before) if before else 0)
        return {
            **layout.thread_key(layout.thread_pk(thread_id)).row(),
            "id": keys.original(thread_id),
            GENERATION: generation,
            BORN: rows.micros(self._storage.now()),
            HORIZON: rows.ttl_value(horizon),
            rows.TTL: rows.ttl_value(outlasts),
        }

    def prepare(self, thread: Thread, owner: str | None) -> bool:
        """Settle the thread's generation and horizon before a write. True if that took a request."""
        with thread.lock:
            now, row = self._storage.now(), thread.row
            if row is None and not thread.horizon:
                thread.horizon = self.horizon(now)
            routine = (
                now - thread.confirmed <= rows.LEASE
                and not thread.restart
                and (row is None or _has_run(row))
                and self.horizon(now, thread.horizon) == thread.horizon
                and rows.seconds_at(row or {}, RECHECK) > now
            )
            if routine or not self._due(thread, now):
                return False
            self._refresh(thread, owner)
            return True

    def commit(
        self, thread: Thread, owner: str | None, *actions: Action, delay: float = 0, **options: Any
    ) -> Outcome:
        """Write into a prepared thread. A run's first write also refreshes the thread's row, alongside."""
        write = locks.writer(self._storage, thread.pk)
        with thread.lock:
            now = self._storage.now()
            if due := self._due(thread, now):
                thread.refreshed = now
        if delay:  # After taking the refresh on, so that it does not fall to the write that is to go first.
            self._storage.connection.clock.sleep(delay)
        if not due:
            return write(*actions, **options)
        try:
            outcome: Outcome = self._storage.pool.gather(
                lambda: write(*actions, **options), lambda: self._refresh(thread, owner)
            )[0]
        except BaseException:
            thread.doubt()
            raise
        return outcome

    def may_overwrite(self, thread: Thread, row: Row) -> bool:
        """Whether the row in a write's way is dead: reapable, or left over from an earlier generation."""
        rows.require_ours(row)
        if row.get(GENERATION) != thread.generation and _life(self.read(thread.pk)) != _life(thread.row):
            raise erased()
        return not layout.counts(row, thread.generation, self._storage.now())

    def _due(self, thread: Thread, now: float) -> bool:
        return now - thread.refreshed > min(rows.LEASE, self.ttl / 4)

    def _refresh(self, thread: Thread, owner: str | None) -> None:
        for _ in self._storage.requester.rounds("put"):
            now, row = self._storage.now(), thread.row
            if row and _has_run(row) and not thread.restart:
                done = self._carry_on(thread, row, owner, now)
            else:
                done = self._begin(thread, row, owner, now)
            if done:
                thread.confirmed = thread.refreshed = now
                return

    def _begin(self, thread: Thread, row: Row | None, owner: str | None, now: float) -> bool:
        horizon = self.horizon(now, thread.horizon)
        fresh = self.new_life(thread.id, row, horizon, rows.new_id() if thread.restart else thread.generation)
        fresh |= self.activity(thread.id, owner, rows.micros(now))
        put = Put(layout.thread_key(thread.pk), fresh, unchanged(row, GENERATION, BORN, WRITTEN))
        outcome = self._storage.write(put)
        found = rows.require_ours(outcome.old)
        if outcome or _life(found) == _life(fresh):
            thread.row = without_blanks(fresh) if outcome else found
            thread.restart, thread.horizon = False, horizon
            return True
        # Someone else got there first. Join them, unless they deleted the thread, or kept the old one alive.
        if found and (layout.generation_of(found) == thread.generation) == thread.restart:
            raise erased()
        thread.row, thread.restart = found, layout.lapsed(found, now)
        return False

    def _carry_on(self, thread: Thread, row: Row, owner: str | None, now: float) -> bool:
        key, kept = layout.thread_key(thread.pk), layout.horizon_of(row)
        if kept <= now:
            message = "the thread expired while this run was in flight, and its rows may be gone; start again"
            raise DynamoDBLangGraphError(ErrorCode.EXPIRED_ANCESTOR, message, field="thread_id")
        horizon = self.horizon(now, max(kept, thread.horizon))
        as_read = rows.OURS & unchanged(row, GENERATION, BORN, HORIZON)
        if rows.kept_until(row) < horizon + rows.GRACE:
            # First, so that the thread's row outlasts the others wherever we stop.
            longer = {rows.TTL: rows.ttl_value(horizon + rows.GRACE)}
            outcome = self._storage.write(Update(key, longer, as_read & unchanged(row, rows.TTL)))
            self._settle(thread, row, longer, outcome)
            return False
        at = max(rows.micros(now), row[WRITTEN] + 1)
        values = self.activity(thread.id, owner, at)
        moved = horizon != kept or thread.horizon not in (0, kept)
        if moved or rows.seconds_at(row, RECHECK) <= now:
            retention.renew_thread(self._storage, row, horizon)
            # A run in flight may still write with the old horizon, so look again once it must have ended.
            values |= {
                HORIZON: rows.ttl_value(horizon),
                RECHECK: rows.micros(now + rows.GRACE) if moved else None,
            }
        not_late = Expression(f"#{WRITTEN} <= ?", at)
        outcome = self._storage.write(Update(key, values, as_read & not_late))
        self._settle(thread, row, values, outcome)
        if outcome:
            thread.horizon = horizon
        return bool(outcome)

    @staticmethod
    def _settle(thread: Thread, row: Row, values: Row, outcome: Outcome) -> None:
        if _life(rows.require_ours(outcome.old)) != _life(row):
            raise erased()
        assert outcome.old is not None
        thread.row = without_blanks(outcome.old | values) if outcome else outcome.old
