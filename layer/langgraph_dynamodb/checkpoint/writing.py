"""Putting a checkpoint: one conditional write of a delta where that is safe, and otherwise a keyframe."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from langgraph.checkpoint.base import Checkpoint

from ..aws.items import Key, Put, Row, unchanged
from ..aws.retry import WindowClosed
from ..errors import DynamoDBLangGraphError, ErrorCode, invalid
from ..storage import keys, rows
from ..storage.codec import Bulky, Sealed
from ..storage.engine import RowChanged
from ..storage.objects import POINTER
from . import ancestry, layout, order, retention
from .calls import Call
from .layout import GENERATION, REPLACEMENT, REVISION, WRITE_ID
from .lineage import Lineage
from .memory import Sighting
from .reading import Reader
from .threads import Thread, Threads, erased
from .timeline import Frame, Timeline, missing
from .transcripts import TranscriptPut

# A chain ends when its deltas outweigh its keyframe, or when replaying it would take too long.
_MIN_CHAIN_BYTES = 256 * 1024
_MAX_REPLAY_BYTES = 512 << 20
# An S3 PUT costs as much as 8 KB in the table. A chain whose keyframe is in S3 is read from there anyway.
_BULKY_DELTA_BYTES = 32 * 1024


class CheckpointPut:
    """One call to `put`. Making one checks and serializes the arguments, without a request."""

    def __init__(
        self,
        reader: Reader,
        threads: Threads,
        call: Call,
        checkpoint: Checkpoint,
        metadata: Mapping[str, Any],
        new_versions: Mapping[str, Any],
    ) -> None:
        if not isinstance(checkpoint, Mapping) or not isinstance(checkpoint.get("channel_values"), Mapping):
            raise invalid("checkpoint", "must be a LangGraph checkpoint, with its channel_values")
        self._reader, self._threads, self._call = reader, threads, call
        self._storage, self._codec, self._memory = reader.storage, reader.codec, reader.memory
        self.id = layout.as_checkpoint_id("checkpoint_id", checkpoint.get("id"))
        order.require_after(self.id, call.checkpoint_id)
        self._key = call.place.key(call.place.checkpoint(self.id))
        self._lineage = Lineage(reader, threads, call, checkpoint, metadata)
        values = checkpoint["channel_values"]
        self._transcripts = TranscriptPut(self._codec, values, new_versions)
        self._plain = self._codec.dump_to_keep(
            {**checkpoint, "channel_values": {**values, **self._transcripts.refs()}}, "checkpoint"
        )
        self._metadata = self._codec.encode(metadata, "metadata")
        run_id = metadata.get("run_id")
        self._run = None if run_id is None else keys.segment(keys.as_id("run_id", str(run_id)))
        self._write_id = rows.new_id()
        # What refused writes have shown: dead rows to overwrite, or the live checkpoint with this id.
        self._dead: dict[Key, Row] = {}
        self._stored: Row | None = None
        self._rebuilt: list[str] = []
        self._landed_late = False
        self._sent: list[tuple[str, float]] = []

    def store(self) -> None:
        try:
            for _ in self._storage.requester.rounds("put", patience=2):
                try:
                    if self._attempt():
                        return self._check_ancestors()
                except (WindowClosed, RowChanged):
                    continue
        except DynamoDBLangGraphError as error:
            if error.code in (ErrorCode.CONFLICT, ErrorCode.EXPIRED_ANCESTOR):
                self._take_back()
            raise

    def _check_ancestors(self) -> None:
        """A row that landed late makes its ancestors look needed, though they may have been swept first."""
        if self._landed_late and self._rebuilt:
            own = replace(self._call, checkpoint_id=self.id)
            self._reader.whole(lambda: ancestry.delta_history(self._reader, own, self._rebuilt))

    def _take_back(self) -> None:
        """What this put builds on is gone. Hide its row, if that may have landed after its lease."""
        late = {write_id for write_id, lease_ends in self._sent if self._storage.now() > lease_ends}
        row = self._storage.get(self._key) if late else None
        if row and not late.isdisjoint((row.get(WRITE_ID), row.get(REVISION))):
            retention.hide(self._storage, [row])

    def _attempt(self) -> bool:
        storage, call, lineage = self._storage, self._call, self._lineage
        parent, fresh_start = lineage.find_parent()
        thread = parent.thread
        origins = lineage.origins(None if fresh_start else parent.row)
        self._rebuilt = lineage.channels(origins)
        base = self._base(parent)
        frame, base = self._frame(base)
        self._check_fits(frame, base)
        if self._threads.prepare(thread, call.owner):
            return False  # The horizon may have moved, and with it what this row may depend on.
        dependent = not fresh_start and lineage.parent_id is not None and bool(origins or self._transcripts)
        was_stored = parent.row is not None
        if dependent:
            parent = lineage.secure(parent, bool(origins), self._transcripts.first_rows(call.place))
        self._keep_early_writes(thread)
        now = storage.now()
        timeline = Timeline(storage, self._codec, call.place, {GENERATION: thread.generation})
        row = thread.stamp(now) | self._key.row() | lineage.attributes(parent, origins, fresh_start)
        row |= {
            layout.METADATA: self._metadata,
            layout.RUN: self._run,
            layout.EXPIRES: self._threads.expiry(now),
        }
        if self._stored:
            writes = {self._key: self._replacement(timeline, thread, self._stored, row)}
        else:
            try:
                pointers, added = self._transcripts.plan(timeline, parent.row, thread.horizon)
            except ValueError as error:
                if layout.generation_of(self._threads.read(thread.pk)) != thread.generation:
                    raise erased() from error
                if was_stored and parent.row is None:
                    raise missing("the parent whose transcript this checkpoint continues") from error
                raise
            row |= {WRITE_ID: self._write_id, layout.FRAME: frame, layout.TRANSCRIPTS: pointers or None}
            row |= {layout.KEYFRAME: base and base.keyframe_id, "ns": keys.original(call.namespace)}
            stamp = thread.stamp(now) | {WRITE_ID: self._write_id}
            writes = {self._key: row} | {key: values | stamp for key, values in added.items()}
        lease_ends = parent.lease_ends() if base or (dependent and parent.row) else now + rows.LEASE
        if not self._commit(thread, writes, lease_ends):
            return False
        self._memory.sightings.put(self._key, Sighting(thread, layout.outline(writes[self._key]), now))
        self._memory.early.pop(self._key)
        if not self._stored:
            self._memory.tips.put(call.place, Frame.of(row, self._plain, len(frame), base))
        return True

    def _keep_early_writes(self, thread: Thread) -> None:
        """Writes that have waited long for this checkpoint look like orphans to the sweep."""
        life, since = self._memory.early.get(self._key) or (thread, math.inf)
        if life.generation == thread.generation and self._storage.now() > since + rows.LEASE:
            stored = set(map(keys.segment, list(self._memory.feeders.get((life, self._key.sk)) or ())))
            if not stored <= retention.rescue_writes(self._storage, self._key, thread.generation):
                message = (
                    "the process was stopped for so long that this step's writes were swept; run it again"
                )
                raise DynamoDBLangGraphError(ErrorCode.EXPIRED_ANCESTOR, message)

    def _commit(self, thread: Thread, writes: dict[Key, Row], lease_ends: float) -> bool:
        standing = {**self._dead, self._key: self._stored or self._dead.get(self._key)}
        puts = [
            Put(key, values, unchanged(standing.get(key), GENERATION, WRITE_ID, REVISION, rows.TTL))
            for key, values in writes.items()
        ]
        replaced = [standing.get(key) for key in writes]
        self._sent.append((self._write_id, lease_ends))
        outcome = self._threads.commit(
            thread, self._call.owner, *puts, replaces=replaced, not_after=lease_ends
        )
        found = outcome.old
        if outcome or (found and found.get(REVISION, found.get(WRITE_ID)) == self._write_id):
            if self._storage.now() <= lease_ends:
                return True
            # Frozen in mid-request: the parent may have been deleted first. Stand alone, as a replacement.
            self._stored = self._storage.get(self._key)
            self._landed_late = True
            self._write_id = rows.new_id()
            return False
        key = puts[outcome.refused or 0].key
        self._dead.pop(key, None)
        self._stored = None
        if found and self._threads.may_overwrite(thread, found):
            self._dead[key] = found
        elif found and key != self._key:
            raise self._transcripts.refusal(found)
        else:
            self._stored = found
        return False

    def _base(self, parent: Sighting) -> Frame | None:
        """The frame to encode against, if a delta is safe and its chain has room."""
        tip = self._memory.tips.get(self._call.place)
        if not (tip and parent.row and self._lineage.holds(parent)) or self._stored:
            return None
        is_parent = tip.is_of(parent.row)
        has_room = tip.depth < min(layout.MAX_CHAIN_FRAMES, _MAX_REPLAY_BYTES // len(self._plain))
        compressing = self._storage.payloads.compression_level is not None
        return tip if is_parent and has_room and compressing and tip.sort_key < self._key.sk else None

    def _frame(self, base: Frame | None) -> tuple[Sealed, Frame | None]:
        if base:
            delta = self._codec.seal(self._plain, "checkpoint", base.plain)
            if base.delta_bytes + len(delta) <= max(_MIN_CHAIN_BYTES, base.keyframe_bytes):
                in_s3 = base.keyframe_bytes >= self._storage.payloads.offload_threshold
                bulky = in_s3 and len(delta) >= _BULKY_DELTA_BYTES and self._storage.objects.enabled
                return Bulky(delta) if bulky else delta, base
        return self._keyframe, None

    @cached_property
    def _keyframe(self) -> Sealed:
        return self._codec.seal(self._plain, "checkpoint")

    def _check_fits(self, frame: Sealed, base: Frame | None) -> None:
        """Without a bucket the state must fit whole, or the thread would be stuck when its chain ends."""
        storage = self._storage
        if base and not storage.objects.enabled:
            chain = base.keyframe_bytes + base.delta_bytes + len(frame) + len(self._metadata)
            frame = self._keyframe if chain >= storage.payloads.offload_threshold else frame
        storage.check_fits(Put(self._key, {layout.FRAME: frame, layout.METADATA: self._metadata}))

    def _replacement(self, timeline: Timeline, thread: Thread, stored: Row, row: Row) -> Row:
        """The row for a new put of a stored id. Its frame stays, since children may be encoded against it."""
        self._transcripts.check_replay(timeline, stored)
        if rows.kept_until(stored) < thread.horizon:
            place = timeline.place
            outline = retention.read_outline(
                self._storage, place.pk, thread.generation, f"{place.namespace}#"
            )
            needed = outline.needs([stored]).values()
            retention.renew_rows(
                self._storage, (r for r in needed if r["SK"] != stored["SK"]), thread.horizon
            )
        is_delta = layout.KEYFRAME in stored
        replacement = stored | row | {REVISION: self._write_id, layout.HIDDEN: None}
        replacement |= {REPLACEMENT: None, REPLACEMENT + POINTER: None}
        replacement[rows.TTL] = rows.ttl_value(max(thread.horizon, rows.kept_until(stored)))
        if is_delta:
            replacement[layout.BASE] = stored.get(layout.BASE) or stored[layout.PARENT]
        if not self._transcripts:
            replacement[layout.TRANSCRIPTS] = None
        # The frame itself serves if it has the same bytes, and nothing may be deleting its chain.
        at_risk = is_delta and (self._landed_late or not timeline.visible(stored) or REVISION in stored)
        if at_risk or not self._is_stored(timeline, stored):
            replacement[REPLACEMENT] = self._keyframe
        return replacement

    def _is_stored(self, timeline: Timeline, stored: Row) -> bool:
        try:
            return timeline.frame(dict(stored)).plain[:] == self._plain[:]
        except DynamoDBLangGraphError as error:
            if error.code not in (ErrorCode.EXPIRED_ANCESTOR, ErrorCode.CORRUPT_PAYLOAD):
                raise
            return False
