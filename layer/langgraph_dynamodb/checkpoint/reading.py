"""Reading checkpoints: one of them in a single round trip where possible, or a thread's history."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import chain
from typing import Any, TypeVar

from langgraph.checkpoint.base import CheckpointTuple

from ..aws.items import Expression, Row
from ..aws.table import RowPage, between
from ..errors import DynamoDBLangGraphError, ErrorCode
from ..storage import keys, rows
from ..storage.codec import Codec
from ..storage.engine import RowChanged, Storage
from ..storage.objects import has_payload
from . import layout, pending
from .calls import Call, config_for
from .layout import CHECKPOINT, Place
from .memory import Memory, Sighting
from .timeline import Frame, Timeline

T = TypeVar("T")

# Enough rows for the thread's row and any whole chain.
_CHAIN_ROWS = layout.MAX_CHAIN_FRAMES + 1
# A tip that more rows than this have followed is cheaper to drop than to catch up from.
_CATCH_UP_ROWS = 100
# A finished run leaves no pending writes on its newest checkpoint, and a paused one leaves one.
_LIKELY_WRITES = 2
HISTORY_BYTES = 32 << 20


class Reader:
    def __init__(self, storage: Storage, codec: Codec, memory: Memory) -> None:
        self.storage = storage
        self.codec = codec
        self.memory = memory

    def whole(self, read: Callable[[], T]) -> T:
        """Run a read. If a row is missing, run it once more: the thread may just have been deleted."""
        try:
            return self.storage.rereading(read)
        except DynamoDBLangGraphError as error:
            if error.code is not ErrorCode.EXPIRED_ANCESTOR:
                raise
        return self.storage.rereading(read)

    def thread_row(self, place: Place) -> Row | None:
        return self.storage.get(layout.thread_key(place.pk))

    def timeline(self, place: Place, thread: Row | None, keep_bytes: int = 0) -> Timeline:
        tip = self.memory.tips.get(place)
        return Timeline(self.storage, self.codec, place, thread, tip=tip, keep_bytes=keep_bytes)

    def get(self, call: Call) -> CheckpointTuple | None:
        started, memory = self.storage.now(), self.memory
        timeline, row = self.find(call)
        writes = pending.read(self.storage, self.codec, timeline.writes(row)) if row else []
        if self.storage.now() > started + rows.LEASE:
            # Frozen between requests: the rows and the thread's row may be of different lives.
            raise RowChanged(ErrorCode.CONTENTION, "the process was frozen while it read a thread; try again")
        found = self._tuple(call.thread_id, timeline, row, writes) if row else None
        thread = memory.saw_thread(call, timeline.thread, timeline.now)
        if row:
            memory.sightings.put(call.place.key(row["SK"]), Sighting(thread, layout.outline(row), started))
            memory.feeders.put((thread, row["SK"]), pending.channels_by_task(writes))
            if has_payload(row, layout.REPLACEMENT):
                memory.tips.pop(call.place)
            elif call.checkpoint_id is None:
                memory.tips.put(call.place, timeline.frame(row))
            if parent := layout.parent_sk(row):
                memory.vouch(call.place.key(parent), thread)
        elif call.checkpoint_id:
            sought = call.place.key(call.place.checkpoint(call.checkpoint_id))
            memory.sightings.put(sought, Sighting(thread, None, sought_in_vain=True))
        return found

    def find(self, call: Call) -> tuple[Timeline, Row | None]:
        """The visible checkpoint that a call names, or its namespace's newest."""
        tip = self.memory.tips.get(call.place)
        if call.checkpoint_id is not None:
            return self._by_id(call.place, call.place.checkpoint(call.checkpoint_id), tip)
        return (tip and self._since(call.place, tip)) or self._newest(call.place)

    def opening(
        self, place: Place, low: str, high: str, *beside: Callable[[], Any], **options: Any
    ) -> tuple[Row | None, Iterator[RowPage], list[Any]]:
        """Start a Query and get the thread's row: from the first page if the range holds it, or alongside."""
        pages = self.storage.table.pages(between(place.pk, low, high), **options)
        inside = low <= layout.THREAD_SK <= high
        calls: list[Callable[[], Any]] = [partial(next, pages), *beside]
        calls += [] if inside else [partial(self.thread_row, place)]
        first, *others = self.storage.pool.gather(*calls)
        if inside:
            thread = next(
                (row for row in first.rows if row["SK"] == layout.THREAD_SK and rows.ours(row)), None
            )
        else:
            thread = others.pop()
        return thread, chain([first], pages), others

    def _since(self, place: Place, tip: Frame) -> tuple[Timeline, Row] | None:
        """One range has the tip, every newer checkpoint, and all their pending writes."""
        thread, pages, _ = self.opening(
            place, tip.sort_key, layout.writes_end(tip.sort_key), limit=_CATCH_UP_ROWS
        )
        if (page := next(pages)).cursor:
            return None
        timeline = self.timeline(place, thread)
        checkpoints = timeline.add_checkpoints(page.rows, from_top=True)
        if (newest := next(filter(timeline.visible, checkpoints), None)) is None:
            return None
        timeline.add_writes(page.rows, [newest])
        return timeline, newest

    def _newest(self, place: Place) -> tuple[Timeline, Row | None]:
        # A subgraph's namespace is usually empty, so only the root's writes are fetched on spec.
        writes = between(place.pk, place.section(layout.WRITES), place.section_end(layout.WRITES))
        probe = [] if place.namespace else [partial(self.storage.table.page, writes, limit=_LIKELY_WRITES)]
        thread, pages, probed = self.opening(
            place, place.section(CHECKPOINT), _top(place), *probe, descending=True, limit=_CHAIN_ROWS
        )
        timeline = self.timeline(place, thread)
        if layout.lapsed(thread, timeline.now):
            return timeline, None
        checkpoints = (row for page in pages for row in timeline.add_checkpoints(page.rows, from_top=True))
        newest = next(filter(timeline.visible, checkpoints), None)
        for page in probed:
            if newest and (page.cursor is None or page.cursor["SK"] > layout.writes_end(newest["SK"])):
                timeline.add_writes(page.rows, [newest])
        return timeline, newest

    def _by_id(self, place: Place, sort_key: str, tip: Frame | None) -> tuple[Timeline, Row | None]:
        writes = between(place.pk, layout.writes_prefix(sort_key), layout.writes_end(sort_key))
        thread, pages, (written,) = self.opening(
            place,
            place.section(CHECKPOINT),
            sort_key,
            lambda: list(self.storage.rows(writes)),
            descending=True,
            limit=1 if tip and tip.sort_key == sort_key else layout.MAX_CHAIN_FRAMES,
        )
        timeline = self.timeline(place, thread)
        timeline.add_checkpoints(next(pages).rows)
        row = timeline.checkpoints.get(sort_key)
        if row is None or not timeline.visible(row):
            return timeline, None
        timeline.add_writes(written, [row])
        return timeline, row

    def _tuple(
        self, thread_id: str, timeline: Timeline, row: Row, writes: list[pending.Write]
    ) -> CheckpointTuple:
        codec = self.codec
        namespace = keys.recall(timeline.place.namespace, row, "ns")
        return CheckpointTuple(
            config=config_for(thread_id, namespace, layout.checkpoint_id_of(row)),
            checkpoint=codec.load(timeline.plain(row)),
            metadata=codec.load(timeline.payload(row, layout.METADATA)),
            parent_config=config_for(thread_id, namespace, row[layout.PARENT])
            if layout.PARENT in row
            else None,
            pending_writes=[(write.task_id, write.channel, codec.load(write.plain)) for write in writes],
        )

    def history(
        self,
        call: Call,
        every_namespace: bool,
        matching: Mapping[str, Any],
        before: str | None,
        limit: int | None,
    ) -> Iterator[CheckpointTuple]:
        """A thread's checkpoints, newest first. The call's own namespace is read as it is consumed."""
        place = call.place
        low, high = place.section(CHECKPOINT), _top(place)
        if (bound := call.checkpoint_id or before) is not None:
            high = place.checkpoint(bound)
        subgraphs = Expression("#PK = ? AND #SK >= ?", place.pk, layout.PAST_SEPARATOR)
        beside = [lambda: list(self.storage.rows(subgraphs))] if every_namespace else []
        page_size = 1 if call.checkpoint_id else None if limit is None or matching else limit + _CHAIN_ROWS
        thread, pages, others = self.opening(place, low, high, *beside, descending=True, limit=page_size)
        if layout.lapsed(thread, self.storage.now()):
            return

        def wanted(timeline: Timeline, row: Row) -> bool:
            if (before and row["SK"] >= timeline.place.checkpoint(before)) or not timeline.visible(row):
                return False
            if call.checkpoint_id and layout.checkpoint_id_of(row) != call.checkpoint_id:
                return False
            metadata = self.codec.load(timeline.payload(row, layout.METADATA)) if matching else {}
            return all(metadata.get(name) == value for name, value in matching.items())

        def stream(timeline: Timeline, batches: Iterable[list[Row]]) -> Iterator[tuple[Timeline, Row]]:
            for batch in batches:
                chosen = [row for row in batch if wanted(timeline, row)][:limit]
                timeline.fetch_writes(chosen)
                for row in chosen:
                    yield timeline, row
                    timeline.forget(row)
                for row in batch if len(chosen) != limit else ():
                    timeline.forget(row)

        main = self.timeline(place, thread, HISTORY_BYTES)
        pages = iter([next(pages)]) if call.checkpoint_id else pages
        streams = [stream(main, (main.add_checkpoints(page.rows, from_top=bound is None) for page in pages))]
        streams += [stream(timeline, [batch]) for timeline, batch in self._loaded(thread, chain(*others))]
        for timeline, row in heapq.merge(
            *streams, key=lambda at: at[1]["SK"].rpartition("#")[2], reverse=True
        ):
            yield self._listed(call.thread_id, timeline, row)

    def _listed(self, thread_id: str, timeline: Timeline, row: Row) -> CheckpointTuple:
        return self._tuple(
            thread_id, timeline, row, pending.read(self.storage, self.codec, timeline.writes(row))
        )

    def _loaded(self, thread: Row | None, found: Iterable[Row]) -> Iterator[tuple[Timeline, list[Row]]]:
        by_place: defaultdict[Place, list[Row]] = defaultdict(list)
        for row in found:
            by_place[Place.of(row)].append(row)
        for place, group in by_place.items():
            timeline = self.timeline(place, thread, HISTORY_BYTES)
            checkpoints = timeline.add_checkpoints(group, from_top=True)
            timeline.add_writes(group, checkpoints)
            yield timeline, checkpoints


def _top(place: Place) -> str:
    """The end of a range that holds a namespace's newest checkpoint and, for the root, the thread's row."""
    return f"{place.namespace}{layout.THREAD_SK}"
