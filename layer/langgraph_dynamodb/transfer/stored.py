"""This package's own threads, read whole: with the hidden ancestors and task paths that `list` leaves out."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import itemgetter

from langgraph.checkpoint.serde.types import _TranscriptEntry, _TranscriptRef

from ..aws.items import Expression, Row, Update, key_of, present, unchanged
from ..aws.table import starting
from ..checkpoint import layout, pending, transcripts
from ..checkpoint.dependencies import Outline
from ..checkpoint.layout import BORN, EXPIRES, GENERATION, WRITTEN, Place
from ..checkpoint.timeline import Timeline
from ..errors import corrupt
from ..storage import keys, rows, shapes
from ..storage.codec import Codec
from ..storage.engine import Storage
from ..storage.recency import Recency, owner_of
from .report import Transfer
from .steps import Address, Facts, Step, grouped

_REPLAY_BYTES = 8 << 20


def partition_ids(transfer: Transfer, storage: Storage, kind: str) -> Iterator[str]:
    """Every thread's or session's id, from a consistent Scan: an index may lag, or lack old rows.

    A damaged or newer row is left for its partition's reader to refuse, so that it fails one record alone.
    """
    where = Expression("begins_with(#PK, ?)", kind + keys.SEPARATOR) & present(rows.VERSION)
    pages = storage.table.pages(where=where, attributes=["PK", "SK", "id"])
    for pk, group in groupby((row for page in pages for row in page.rows), itemgetter("PK")):
        partition = list(group)
        named = next((row for row in partition if shapes.encoded_text(row.get("id"))), {"PK": pk})
        if keys.partition(kind, text := keys.partition_text(named)) == pk:
            yield text
        elif _lost_its_id(partition):
            error = corrupt("its key holds only part of its id, and the row with the rest is gone or damaged")
            transfer.fail("threads" if kind == layout.KIND else "sessions", f"partition {pk!r}", error)


def _lost_its_id(partition: list[Row]) -> bool:
    """Whether a partition that does not give its id should. A deleted thread or session need not."""
    kinds = set(map(layout.kind_of, partition))
    return any("id" in row for row in partition) or (
        layout.CHECKPOINT in kinds and layout.THREAD not in kinds
    )


class ThreadRows:
    """The rows that count in one thread, from one Query. Offloaded payloads stay in S3."""

    def __init__(self, storage: Storage, thread_id: str) -> None:
        self.storage = storage
        self.thread_id = thread_id
        self.pk = layout.thread_pk(thread_id)
        self.now = storage.now()
        self.standing = {row["SK"]: row for row in storage.rows(starting(self.pk))}
        """Of every generation."""
        self.standing.pop(layout.LOCK_SK, None)
        self.row = self.standing.pop(layout.THREAD_SK, None)
        generation = layout.generation_of(self.row)
        live = () if layout.lapsed(self.row, self.now) else self.standing.values()
        self.outline = Outline(row for row in live if layout.counts(row, generation, self.now))
        self.checkpoints = {
            address_of(row): row
            for row in self.outline.rows.values()
            if layout.kind_of(row) == layout.CHECKPOINT
        }
        self.visible = {
            address_of(row): row
            for found in self.outline.unhidden()
            for row in found
            if row is found[0] or not layout.lapsed(row, self.now)
        }

    @property
    def facts(self) -> Facts | None:
        row = self.row
        return (
            Facts(owner_of(row), row[BORN], row[WRITTEN], row.get(EXPIRES))
            if row and WRITTEN in row
            else None
        )

    def is_ahead_of(self, source: Sequence[Address]) -> bool:
        """Whether this side has a checkpoint newer than the last one that the two share."""
        shared = self._last_shared(source)
        return any(shared is None or address > shared for address in self.visible)

    def is_behind(self, source: Sequence[Address]) -> bool:
        return self._last_shared(source) != max(source)

    def _last_shared(self, source: Sequence[Address]) -> Address | None:
        return max(self.checkpoints.keys() & source, default=None)

    def adopt(self, facts: Facts) -> None:
        """Give the thread the owner and times of its original, unless a run has begun since it was read."""
        assert self.row is not None
        # An expiry later than the row's own would outlast the rows that the thread needs.
        expires = min(filter(None, (facts.expires, self.row.get(EXPIRES))), default=None)
        updated = min(facts.updated, rows.micros(self.storage.now()))
        listed = Recency(self.storage, layout.KIND, layout.THREAD_SK).index_keys(
            self.pk, updated, facts.owner
        )
        values = {BORN: facts.created, WRITTEN: updated, EXPIRES: expires, **listed}
        self.storage.write(Update(key_of(self.row), values, unchanged(self.row, GENERATION, BORN, WRITTEN)))


def address_of(row: Row) -> Address:
    return Address(layout.checkpoint_id_of(row), keys.recall(Place.of(row).namespace, row, "ns"))


class StoredThread(ThreadRows):
    """A `ThreadSource` over those rows. Read it oldest first, and each frame is replayed once."""

    def __init__(self, storage: Storage, codec: Codec, thread_id: str) -> None:
        super().__init__(storage, thread_id)
        self.codec = codec
        self._states = self.outline.states(self.visible.values())
        self.addresses: Sequence[Address] = sorted(map(address_of, self._states.values()))
        by_place: defaultdict[Place, list[Row]] = defaultdict(list)
        for row in self.outline.rows.values():
            by_place[Place.of(row)].append(dict(row))
        self._rows = by_place
        self._timelines: dict[Place, Timeline] = {}

    def _timeline(self, place: Place) -> Timeline:
        if place not in self._timelines:
            timeline = Timeline(self.storage, self.codec, place, self.row, keep_bytes=_REPLAY_BYTES)
            timeline.add_writes(self._rows[place], timeline.add_checkpoints(self._rows[place], from_top=True))
            self._timelines[place] = timeline
        return self._timelines[place]

    def write_rows(self, address: Address) -> list[Row]:
        row = self.checkpoints[address]
        return self._timeline(Place.of(row)).writes(row)

    def metadata(self, address: Address) -> Row:
        return dict(self.codec.decode(self.storage.load(self.checkpoints[address], layout.METADATA)))

    def step(self, address: Address) -> Step:
        row, codec = self.checkpoints[address], self.codec
        metadata, hidden = self.metadata(address), address not in self.visible
        if hidden and layout.parent_sk(row) not in self._states:
            # It is kept for one channel's sake, and must not ask for the ancestors that its others lost.
            metadata.pop("counters_since_delta_snapshot", None)
        writes = pending.read(self.storage, codec, self.write_rows(address))
        return Step(
            row.get(layout.PARENT),
            codec.load(self._timeline(Place.of(row)).plain(dict(row))),
            metadata,
            grouped((w.task_path, w.task_id, w.channel, codec.load(w.plain)) for w in writes),
            hidden,
            layout.FRESH_START in row,
        )

    def entries(self, address: Address, ref: _TranscriptRef) -> list[_TranscriptEntry]:
        place = Place.of(self.checkpoints[address])
        prefix = place.transcript(keys.segment(ref.transcript_id))
        own = [row for row in self._rows[place] if row["SK"].startswith(prefix)]
        return transcripts.read(self._timeline(place), ref, own).entries
