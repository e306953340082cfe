"""What a new checkpoint builds on: its parent, its generation, and the ancestors that it needs."""

import math
from collections.abc import Mapping
from typing import Any

from langgraph.checkpoint.base import Checkpoint

from ..aws.items import Row
from ..storage import keys, rows
from . import layout, retention
from .calls import Call
from .memory import Sighting
from .reading import Reader
from .threads import Thread, Threads, erased
from .timeline import missing

_FIRST_STEP = -1


class Lineage:
    def __init__(
        self,
        reader: Reader,
        threads: Threads,
        call: Call,
        checkpoint: Checkpoint,
        metadata: Mapping[str, Any],
    ) -> None:
        self._storage = reader.storage
        self._memory = reader.memory
        self._threads = threads
        self._call = call
        self._id = str(checkpoint["id"])
        self.parent_id = call.checkpoint_id
        values = checkpoint["channel_values"]
        self._first_step = metadata.get("step") == _FIRST_STEP
        self._valueless = {
            keys.segment(c): c for c in checkpoint.get("channel_versions", ()) if c not in values
        }
        self._counted = set(metadata.get("counters_since_delta_snapshot") or ())

    def find_parent(self) -> tuple[Sighting, bool]:
        """The parent, and whether this checkpoint starts afresh although it names one."""
        call, memory = self._call, self._memory
        if self.parent_id == self._id:
            # A tuple put back under its own config keeps the parent that it has.
            self.parent_id = (
                self._storage.table.get(call.place.key(call.place.checkpoint(self._id)), layout.OUTLINE) or {}
            ).get(layout.PARENT)
            self.parent_id = None if self.parent_id == self._id else self.parent_id
        if self.parent_id is None:
            return Sighting(memory.life(call, self._threads, self._storage.now()), None), False
        sort_key = call.place.checkpoint(self.parent_id)
        seen = memory.sighting(call, sort_key)
        if seen and (seen.row or (seen.sought_in_vain and not self.origins(None))):
            return seen, seen.sought_in_vain
        parent = self._read_parent(sort_key, seen.thread if seen else None)
        if not (seen or parent.row or self._first_step) and self._was_erased(sort_key, parent.thread):
            raise erased()
        return parent, self._first_step and parent.visible_at == -math.inf

    def _was_erased(self, sort_key: str, thread: Thread) -> bool:
        """Whether a missing parent went with an earlier life. Once swept, a deletion leaves no generation."""
        earlier = self._memory.sightings.get(self._call.place.key(sort_key))
        return thread.generation is not None or (
            earlier is not None and not thread.is_life_of(earlier.thread)
        )

    def _read_parent(self, sort_key: str, thread: Thread | None) -> Sighting:
        storage, place = self._storage, self._call.place
        now = storage.now()
        thread_row, row = storage.pool.gather(
            lambda: self._threads.read(place.pk),
            lambda: storage.table.get(place.key(sort_key), ("PK", "SK", rows.VERSION, *layout.OUTLINE)),
        )
        thread = thread or self._memory.saw_thread(self._call, thread_row, now)
        if not thread.see(thread_row, now) and layout.generation_of(thread_row) != thread.generation:
            raise erased()
        if thread.restart and not self._first_step:
            raise erased()
        if thread.restart or not rows.ours(row) or not layout.counts(row, thread.generation, now):
            return Sighting(thread, None)
        visible = layout.HIDDEN not in row and not layout.lapsed(row, now)
        return self._memory.sightings.put(
            place.key(sort_key), Sighting(thread, row, now if visible else -math.inf)
        )

    def origins(self, parent: Row | None) -> dict[str, str]:
        """For each DeltaChannel that this checkpoint holds no value of, the oldest ancestor it needs."""
        if self.parent_id is None or (parent is None and self._first_step):
            return {}
        inherited = (parent or {}).get(layout.ORIGINS, {})
        return {
            name: inherited.get(name, self.parent_id)
            for name, channel in self._valueless.items()
            if channel in self._counted or name in inherited
        }

    def channels(self, origins: dict[str, str]) -> list[str]:
        return [self._valueless[name] for name in origins]

    def attributes(self, parent: Sighting, origins: dict[str, str], fresh_start: bool) -> Row:
        feeders = 0
        if origins and parent.row:
            channels = set(self.channels(origins))
            tasks = self._memory.feeders.get((parent.thread, parent.row["SK"])) or {}
            feeders = sum(not channels.isdisjoint(written) for written in list(tasks.values()))
        return {
            layout.PARENT: self.parent_id,
            layout.ORIGINS: origins or None,
            layout.FEEDERS: feeders or None,
            layout.FRESH_START: fresh_start or None,
        }

    def holds(self, parent: Sighting) -> bool:
        """Whether the parent, and all it needs, will outlast both this write and the row it leaves."""
        return (
            parent.row is not None
            and self._storage.now() < parent.lease_ends()
            and rows.kept_until(parent.row) >= parent.thread.horizon
        )

    def secure(self, parent: Sighting, required: bool, transcripts: set[str]) -> Sighting:
        """Make `holds` true of a parent that this checkpoint cannot be read without.

        `transcripts` are the sort keys of the first rows of the transcripts that the checkpoint points to.
        """
        if self.holds(parent):
            return parent
        storage, place, thread = self._storage, self._call.place, parent.thread
        sort_key = place.checkpoint(self.parent_id or "")
        if self.holds(parent := self._read_parent(sort_key, thread)):
            return parent
        now = storage.now()
        outline = retention.read_outline(storage, place.pk, thread.generation, f"{place.namespace}#")
        # Not visible is enough if something needs it that will be spared for two more leases.
        spared = outline.in_use(now + 2 * rows.LEASE - rows.GRACE)
        row = outline.states(spared).get(sort_key)
        if row and retention.renew(storage, outline, [row], thread.horizon):
            return Sighting(thread, row, now)
        if required:
            raise missing("the parent that this checkpoint builds on")
        if transcripts & (outline.rows.keys() - outline.needs(spared).keys()):
            raise missing("the transcript that this checkpoint points to")  # Or a sweep is about to take it.
        return Sighting(thread, None)
