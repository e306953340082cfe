"""Pending writes: one row for each task of a checkpoint."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from langgraph.checkpoint.base import WRITES_IDX_MAP, writes_sort_key

from ..aws.items import Put, Row, unchanged
from ..aws.retry import WindowClosed
from ..errors import invalid
from ..storage import keys, rows, shapes
from ..storage.codec import Codec
from ..storage.engine import RowChanged, Storage
from . import entries, layout
from .calls import Call
from .memory import Memory
from .threads import Thread, Threads

_TASK = "task"
# LangGraph hands over a step's writes just before its checkpoint, but the next step waits only for the
# checkpoint. Two requests cannot be prepared at once under the GIL, so the writes let it go first.
_HEAD_START_SECONDS = 0.002
_RECORD = (shapes.number, shapes.encoded_text, shapes.encoded_text, shapes.binary)


class Write(NamedTuple):
    task_path: str
    task_id: str
    position: int
    channel: str
    plain: bytes


def read(storage: Storage, codec: Codec, found: list[Row]) -> list[Write]:
    """The writes in one checkpoint's rows, in the order in which the live run applied them."""
    writes = []
    for row, records in zip(found, entries.load(storage, codec, found, *_RECORD), strict=True):
        task_id = keys.recall(row["SK"].rpartition("#")[2], row, _TASK)
        writes += [
            Write(keys.from_bytes(path), task_id, position, keys.from_bytes(channel), plain)
            for position, channel, path, plain in records
        ]
    return sorted(writes, key=lambda write: writes_sort_key(write.task_path, write.task_id, write.position))


def channels_by_task(writes: list[Write]) -> dict[str, frozenset[str]]:
    found: dict[str, frozenset[str]] = {}
    for write in writes:
        found[write.task_id] = found.get(write.task_id, frozenset()) | {write.channel}
    return found


class PendingPut:
    """One call to `put_writes`."""

    def __init__(
        self, storage: Storage, codec: Codec, threads: Threads, memory: Memory, call: Call, task_id: object
    ) -> None:
        if call.checkpoint_id is None:
            raise invalid("checkpoint_id", "is missing; pending writes belong to a checkpoint")
        self._storage = storage
        self._codec = codec
        self._threads = threads
        self._memory = memory
        self._call = call
        self._task_id = keys.as_id("task_id", task_id)
        self._checkpoint = call.place.checkpoint(call.checkpoint_id)
        self._key = call.place.key(layout.writes_prefix(self._checkpoint) + keys.segment(self._task_id))

    def store(self, writes: Sequence[tuple[str, Any]], task_path: str) -> None:
        if not (given := self._records(writes, task_path)):
            return
        storage, owner = self._storage, self._call.owner
        records, standing = given, None
        sealed = entries.seal(self._codec, list(records.values()), "writes")
        storage.check_fits(Put(self._key, {layout.ENTRIES: sealed}))
        thread = self._thread()
        delay = _HEAD_START_SECONDS if min(given) >= 0 and self._races_next_checkpoint(thread) else 0
        # Each loser of a race learns the winner's row, so as many rounds as writers always suffice.
        for _ in storage.requester.rounds("put_writes", patience=4):
            self._threads.prepare(thread, owner)
            now, write_id = storage.now(), rows.new_id()
            row: Row = {
                layout.WRITE_ID: write_id,
                _TASK: keys.original(self._task_id),
                layout.ENTRIES: sealed,
            }
            row |= thread.stamp(now)
            if standing:
                row[rows.TTL] = rows.ttl_value(max(thread.horizon, rows.kept_until(standing)))
            put = Put(self._key, row, unchanged(standing, layout.GENERATION, layout.WRITE_ID, rows.TTL))
            try:
                outcome = self._threads.commit(
                    thread, owner, put, delay=delay, replaces=[standing], not_after=now + rows.LEASE
                )
                standing = row | self._key.row() if outcome else outcome.old
                if (
                    standing
                    and standing.get(layout.WRITE_ID) == write_id
                    and storage.now() <= now + rows.LEASE
                ):
                    break
                if outcome:  # Frozen in mid-request: the generation or the horizon may have moved on.
                    standing = storage.table.get(self._key)
                records = self._merged(thread, standing, given)
            except (WindowClosed, RowChanged):
                continue
            sealed = entries.seal(self._codec, list(records.values()), "writes")
        channels = frozenset(keys.from_bytes(record[1]) for record in records.values())
        feeders = self._memory.feeders.setdefault((thread, self._checkpoint), {})
        feeders[self._task_id] = channels

    def _records(self, writes: Sequence[tuple[str, Any]], task_path: str) -> dict[int, list[Any]]:
        if not isinstance(task_path, str):
            raise invalid("task_path", "must be a string")
        records = {}
        for position, write in enumerate(writes):
            if not isinstance(write, tuple | list) or len(write) != 2 or not isinstance(write[0], str):
                raise invalid("writes", "must be pairs of a channel's name and a value")
            channel, value = write
            slot = WRITES_IDX_MAP.get(channel, position)
            records[slot] = [
                slot,
                keys.to_bytes(channel),
                keys.to_bytes(task_path),
                self._codec.dump(value, "writes"),
            ]
        return records

    def _thread(self) -> Thread:
        """The life that the checkpoint belongs to. In a run, its writes often come before it."""
        call, memory = self._call, self._memory
        if sighting := memory.sighting(call, self._checkpoint):
            return sighting.thread
        now = self._storage.now()
        thread = memory.life(call, self._threads, now)
        memory.early.setdefault(call.place.key(self._checkpoint), (thread, now))
        return thread

    def _races_next_checkpoint(self, thread: Thread) -> bool:
        """Whether these may be a step's only writes, and the next checkpoint does not wait for them."""
        sighting = self._memory.sighting(self._call, self._checkpoint)
        feeds_next = bool(sighting and layout.ORIGINS in (sighting.row or ()))
        return (
            bool(self._call.run)
            and not feeds_next
            and not self._memory.feeders.get((thread, self._checkpoint))
        )

    def _merged(
        self, thread: Thread, standing: Row | None, given: dict[int, list[Any]]
    ) -> dict[int, list[Any]]:
        """A regular write keeps its first value, and a special channel its last."""
        if standing is None or self._threads.may_overwrite(thread, standing):
            return given
        (stored,) = entries.load(self._storage, self._codec, [standing], *_RECORD)
        return given | {record[0]: record for record in stored if record[0] >= 0 or record[0] not in given}
