"""Transcripts: append-only lists of messages that checkpoints point into, one row for each put.

The rules are those on LangGraph's `_TranscriptWrite`.
"""

from collections.abc import Mapping
from typing import Any

from langgraph.checkpoint.base import TranscriptConflictError
from langgraph.checkpoint.serde.types import _Transcript, _TranscriptEntry, _TranscriptRef, _TranscriptWrite

from ..aws.items import Key, Row
from ..aws.table import MAX_TRANSACTION_ACTIONS, starting
from ..errors import DynamoDBLangGraphError, ErrorCode, corrupt, invalid
from ..storage import keys, shapes
from ..storage.codec import Codec
from ..storage.engine import Storage
from . import entries, layout, retention
from .layout import FORK, HEAD, Place
from .timeline import Timeline

# The checkpoint and its lock are in the same transaction.
MAX_TRANSCRIPTS = MAX_TRANSACTION_ACTIONS - 2


class EntryTaken(DynamoDBLangGraphError, TranscriptConflictError):
    """LangGraph catches this, and forks the transcript."""


class EntriesGone(DynamoDBLangGraphError, ValueError):
    """Also a `ValueError`, as `get_transcript` promises for a head past the stored entries."""


def _taken() -> EntryTaken:
    return EntryTaken(
        ErrorCode.CONFLICT, "the transcript already holds other entries there", field="transcript"
    )


def _first(row: Row) -> int:
    """The sequence number of a row's first entry."""
    return int(row["SK"].rpartition("#")[2]) or int(row.get(FORK, (None, 0))[1]) + 1


def fetch(storage: Storage, place: Place, transcript: str) -> list[Row]:
    return list(storage.rows(starting(place.pk, place.transcript(transcript))))


def _rows(timeline: Timeline, transcript: str) -> list[Row]:
    return list(filter(timeline.counts, fetch(timeline.storage, timeline.place, transcript)))


def read(timeline: Timeline, ref: _TranscriptRef, fetched: list[Row]) -> _Transcript:
    """Entries 1 to `ref.head`, through the transcript's forks. `fetched` are its own rows."""
    own = group = list(filter(timeline.counts, fetched))
    parts: list[tuple[Row, int]] = []
    head, visited = ref.head, set()
    while group and head > 0:
        if group[0]["SK"] in visited:
            raise corrupt("transcripts are forks of each other")
        visited.add(group[0]["SK"])
        parts += [(row, head) for row in group if _first(row) <= min(head, row[HEAD])]
        parent, fork_seq = group[0].get(FORK, (None, 0))
        head = min(head, fork_seq)
        group = _rows(timeline, parent) if head else []
    codec = timeline.codec
    payloads = entries.load(
        timeline.storage, codec, [row for row, _ in parts], shapes.encoded_text, shapes.binary
    )
    found = [
        _TranscriptEntry(seq, keys.from_bytes(message_id), codec.load(plain))
        for (row, last), records in zip(parts, payloads, strict=True)
        for seq, (message_id, plain) in enumerate(records, _first(row))
        if seq <= last
    ]
    found.sort(key=lambda entry: entry.seq)
    if len(found) != ref.head or any(entry.seq != seq for seq, entry in enumerate(found, 1)):
        message = f"the transcript holds {len(found)} of the {ref.head} entries that the checkpoint points to"
        raise EntriesGone(ErrorCode.EXPIRED_ANCESTOR, message, field="transcript")
    return _Transcript(
        ref.transcript_id, found, any(row[HEAD] >= max(_first(row), ref.head + 1) for row in own)
    )


class TranscriptPut:
    """The transcripts of one put."""

    def __init__(self, codec: Codec, values: Mapping[str, Any], new_versions: Mapping[str, Any]) -> None:
        self._writes = {
            channel: _TranscriptWrite(value.transcript_id, value.head, value.head)
            if isinstance(value, _TranscriptRef)
            else value
            for channel, value in values.items()
            if isinstance(value, _TranscriptWrite | _TranscriptRef)
        }
        self._versioned = set(new_versions)
        if len({write.transcript_id for write in self._writes.values()}) < len(self._writes):
            raise invalid("transcript", "is written twice in one put")
        if len(self._writes) > MAX_TRANSCRIPTS:
            raise invalid("transcript", f"channels number more than the limit of {MAX_TRANSCRIPTS}")
        self._sealed = {}
        for channel, write in self._writes.items():
            _check(write, channel in self._versioned)
            records = [
                [keys.to_bytes(e.message_id), codec.dump(e.value, "transcript")] for e in write.entries
            ]
            self._sealed[channel] = entries.seal(codec, records, "transcript")

    def __bool__(self) -> bool:
        return bool(self._writes)

    def refs(self) -> dict[str, _TranscriptRef]:
        """What the checkpoint stores for each channel."""
        return {channel: _TranscriptRef(w.transcript_id, w.head) for channel, w in self._writes.items()}

    def first_rows(self, place: Place) -> set[str]:
        """The sort keys of the rows that create these transcripts."""
        return {place.transcript(keys.segment(write.transcript_id), 0) for write in self._writes.values()}

    def plan(self, timeline: Timeline, parent: Row | None, horizon: float) -> tuple[Row, dict[Key, Row]]:
        """The checkpoint's pointers, and the rows to write with it."""
        inherited = {pointer[0]: pointer for pointer in (parent or {}).get(layout.TRANSCRIPTS, {}).values()}
        place = timeline.place
        pointers: Row = {}
        planned: dict[Key, Row] = {}
        for channel, write in self._writes.items():
            name = keys.segment(write.transcript_id)
            fork = _fork(write)
            row = {HEAD: write.head, layout.ENTRIES: self._sealed[channel]}
            pointer: list[Any] = [name, write.head]
            before = inherited.get(name)
            if before and fork and [r.get(FORK) for r in _rows(timeline, name)[:1]] != [fork]:
                raise invalid("transcript", "names a fork point other than its own")
            if channel not in self._versioned:
                pointer = (
                    before if before and before[1] == write.head else _carried(timeline, pointer, horizon)
                )
            elif before is None:
                if fork and inherited.get(fork[0], (None, -1))[1] < fork[1]:
                    raise invalid("transcript", "forks from entries that the parent checkpoint does not hold")
                if write.base != (fork[1] if fork else 0):
                    raise invalid(
                        "transcript", "is new to the parent checkpoint, so base must be fork_seq or 0"
                    )
                planned[place.key(place.transcript(name, 0))] = row | {FORK: fork}
            elif write.base != before[1]:
                raise invalid("transcript", "has a base other than the parent checkpoint's head")
            elif not write.entries:
                pointer = before
            elif len(before) > 2:
                raise _taken()
            else:
                planned[place.key(place.transcript(name, write.base + 1))] = row
            pointers[keys.segment(channel)] = pointer
        return pointers, planned

    @staticmethod
    def refusal(standing: Row) -> DynamoDBLangGraphError:
        """Why a planned row could not be written where a live one stands."""
        if int(standing["SK"].rpartition("#")[2]):
            return _taken()
        return invalid("transcript", "exists, and the parent checkpoint does not point at it")

    def check_replay(self, timeline: Timeline, stored: Row) -> None:
        """A put of a stored checkpoint must name the same pointers and the same messages."""
        for channel, write in self._writes.items():
            name = keys.segment(write.transcript_id)
            if stored.get(layout.TRANSCRIPTS, {}).get(keys.segment(channel), [])[:2] != [name, write.head]:
                raise invalid("transcript", "pointer differs from the one that this checkpoint has stored")
            ref = _TranscriptRef(write.transcript_id, write.head)
            held = read(timeline, ref, fetch(timeline.storage, timeline.place, name)).entries[write.base :]
            if [entry.message_id for entry in held] != [entry.message_id for entry in write.entries]:
                raise _taken()


def _fork(write: _TranscriptWrite) -> list[Any] | None:
    parent = write.parent_transcript_id
    return None if parent is None else [keys.segment(parent), write.fork_seq]


def _check(write: _TranscriptWrite, versioned: bool) -> None:
    keys.as_id("transcript", write.transcript_id)
    if not all(isinstance(entry.message_id, str) and entry.message_id for entry in write.entries):
        raise invalid("transcript", "entries each need a non-empty message_id")
    if write.entries and not versioned:
        raise invalid("transcript", "has entries on a channel that is not in new_versions")
    if (write.parent_transcript_id is None) != (write.fork_seq is None):
        raise invalid("transcript", "needs both parent_transcript_id and fork_seq, or neither")
    in_order = all(entry.seq == seq for seq, entry in enumerate(write.entries, write.base + 1))
    if write.base < 0 or write.head != write.base + len(write.entries) or not in_order:
        raise invalid("transcript", "entries must be numbered from base + 1 to head")


def _carried(timeline: Timeline, pointer: list[Any], horizon: float) -> list[Any]:
    """Check and renew a pointer that the parent does not vouch for."""
    name, head = pointer
    stored = _rows(timeline, name)
    if not stored or stored[-1][HEAD] < head:
        raise invalid("transcript", "pointer is carried forward, so it must name stored entries")
    group, renewed = stored, set()
    while group and group[0]["SK"] not in renewed:
        renewed.add(group[0]["SK"])
        retention.renew_rows(timeline.storage, group, horizon)
        group = _rows(timeline, group[0][FORK][0]) if FORK in group[0] else []
    # An append is refused by the row that starts after its base. Inside a row there is none, so say so here.
    return pointer if any(row[HEAD] == head for row in stored) else [*pointer, True]
