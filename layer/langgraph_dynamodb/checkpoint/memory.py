"""What the process remembers between calls."""

import math
from typing import NamedTuple

from ..aws.items import Key, Row
from ..storage import rows
from ..storage.cache import Recent
from .calls import Call
from .layout import Place
from .threads import Thread, Threads
from .timeline import Frame

_TIP_BYTES = 32 << 20
_THREADS = 2048
_CHECKPOINTS = 8192


class Sighting(NamedTuple):
    """A checkpoint as this process last saw it."""

    thread: Thread
    row: Row | None
    """Its outline; `None` if it has not been read, or was not there."""
    visible_at: float = -math.inf
    """When it was last known to be visible. Nothing that it needs is deleted for a grace after that."""
    sought_in_vain: bool = False
    """`get_tuple` found no such checkpoint, so a run that names it as its parent starts afresh."""

    def lease_ends(self) -> float:
        return self.visible_at + rows.LEASE


class Memory:
    """Bytes and plain attributes only, never a live object. Losing any of it costs requests, not data."""

    def __init__(self) -> None:
        self.tips: Recent[Frame] = Recent(_TIP_BYTES, lambda frame: len(frame.plain) + 512)
        self.sightings: Recent[Sighting] = Recent(_CHECKPOINTS)
        self.feeders: Recent[dict[str, frozenset[str]]] = Recent(_THREADS)
        """For a checkpoint, the channels that each of its stored tasks wrote."""
        self.early: Recent[tuple[Thread, float]] = Recent(_THREADS)
        """For a checkpoint that is yet to be put, into which life and when its first writes were sent."""
        self._threads: Recent[Thread] = Recent(_THREADS)
        self._runs: Recent[Thread] = Recent(_THREADS)

    def saw_thread(self, call: Call, row: Row | None, now: float) -> Thread:
        """Take in a reading of the thread's row, and give the life that the call's writes belong to."""
        pk = call.place.pk
        if call.nested and (run := self._runs.get(call.run)) and (run.see(row, now) or run.row is not None):
            return run
        thread = self._threads.get(pk)
        if thread is None or not thread.see(row, now):
            thread = self._threads.put(pk, Thread(call.thread_id, row, now))
        thread.refreshed = -math.inf
        if call.run:
            self._runs.put(call.run, thread)
        return thread

    def sighting(self, call: Call, sort_key: str) -> Sighting | None:
        """A run stays with the life that it read; any other caller gets the latest."""
        found = self.sightings.get(call.place.key(sort_key))
        return found if found and (call.run or found.thread is self._threads.get(call.place.pk)) else None

    def vouch(self, parent: Key, thread: Thread) -> None:
        """A visible checkpoint names this parent, so if it is gone it was pruned, and not erased."""
        found = self.sightings.get(parent)
        if found is None or found.thread is not thread:
            self.sightings.put(parent, Sighting(thread, None))

    def life(self, call: Call, threads: Threads, now: float) -> Thread:
        """The life for a write that has nothing to inherit from: the one its run read, or else the latest."""
        return self._runs.get(call.run) or self.saw_thread(call, threads.read(call.place.pk), now)

    def forget_thread(self, pk: str) -> None:
        if thread := self._threads.pop(pk):
            thread.doubt()
        self.tips.pop(Place(pk, ""))
