"""What the callers have been promised, worked out from their calls and answers alone, never from rows."""

import math
from collections import defaultdict
from dataclasses import dataclass, field

from langgraph.checkpoint.base import WRITES_IDX_MAP

# Expiry is judged by clocks that differ by minutes, from a time that is refreshed once in a lease.
EXPIRY_MARGIN = 30 * 60


@dataclass(eq=False)
class Op:
    """One public call. `start` and `over` count events, and `at` is the true time of its start."""

    kind: str
    subject: str | None
    start: int
    at: float
    ttl: float
    over: float = math.inf
    """When it was acknowledged or, if it failed, when its last request had left the network."""
    ok: bool = False
    detail: object = None
    call: object = None

    def precedes(self, event):
        return self.over < event


@dataclass(eq=False)
class Owed:
    """An acknowledged checkpoint."""

    op: Op
    acknowledged: int
    expires: float


def _content(checkpoint):
    values = checkpoint["channel_values"]
    return list(values.get("words", ())), values.get("attachment"), dict(checkpoint["channel_versions"])


def _place(config):
    return config["configurable"]["checkpoint_ns"], config["configurable"]["checkpoint_id"]


@dataclass
class Checkpoints:
    """Everything that was ever sent, by (namespace, id), in any thread."""

    contents: dict = field(default_factory=dict)
    runs: dict = field(default_factory=dict)
    tasks: dict = field(default_factory=lambda: defaultdict(list))

    def sent(self, place, checkpoint, run):
        self.contents[place] = _content(checkpoint)
        self.runs.setdefault(place, run)

    def sent_writes(self, config, task, writes):
        self.tasks[_place(config), task].append([channel for channel, _ in writes])

    def check(self, found):
        """A checkpoint is what was put, and each task's writes are whole and there once."""
        place = _place(found.config)
        assert _content(found.checkpoint) == self.contents[place], f"{place} is not what was put"
        written = defaultdict(list)
        for task, channel, _ in found.pending_writes:
            if channel not in WRITES_IDX_MAP:
                written[task].append(channel)
        for task, channels in written.items():
            sent = ([c for c in call if c not in WRITES_IDX_MAP] for call in self.tasks[place, task])
            assert len(channels) in map(len, sent), f"{place} holds part of a task's writes"


class ThreadPromises:
    """Which checkpoints one thread must show, and which it must not.

    The design gives up two things. A run goes with a thread that is deleted, or claimed by a copy, while it
    is in flight. And the newest checkpoint is the one with the greatest id, whatever was written last.
    """

    def __init__(self, checkpoints):
        self.checkpoints = checkpoints
        self.ops = []
        self.owed = {}
        self.tasks = defaultdict(list)
        self.greatest = defaultdict(str)
        self.visible = {}
        self.erased_words, self.removed = set(), set()
        self._last_write = None

    def sent(self, place):
        self.greatest[place[0]] = max(self.greatest[place[0]], place[1])
        self.removed.discard(place)

    def acknowledged(self, place, owed, sent_at):
        self.owed[place] = owed
        if self._last_write is None or sent_at > self._last_write[1]:
            self._last_write = (owed.op, sent_at)

    def acknowledged_writes(self, config, task, writes, op, event):
        self.tasks[_place(config)].append((op, event, {(task, channel) for channel, _ in writes}))

    def since(self, event, *kinds):
        """The calls of some kinds that may have acted after an event."""
        return [op for op in self.ops if op.kind in kinds and not op.precedes(event)]

    @property
    def expires(self):
        return any(op.ttl < math.inf for op in self.ops)

    def _goes_with_the_thread(self, op):
        copies = (other for other in self.since(op.start, "copy") if other is not op)
        return self.since(op.start, "delete") or any(not op.precedes(other.start) for other in copies)

    def expire(self, now):
        """Forget what is owed if the thread may have expired. Whoever ran last has set its `ttl`."""
        if self._last_write:
            op, at = self._last_write
            ttl = min(other.ttl for other in self.ops if not other.precedes(op.start))
            if now > at + ttl - EXPIRY_MARGIN:
                self.owed.clear()
                self.tasks.clear()

    def due(self, now, before=math.inf):
        """The checkpoints acknowledged before an event, and neither removed nor expired since."""
        self.expire(now)

        def is_due(place, owed):
            dropped = any(op.detail[0] == self.checkpoints.runs[place] for op in self.since(0, "drop_run"))
            superseded = self.greatest[place[0]] > place[1] and (
                self.since(owed.op.start, "prune") or now > owed.expires - EXPIRY_MARGIN
            )
            return not (dropped or superseded or self._goes_with_the_thread(owed.op))

        return {p: o for p, o in self.owed.items() if o.acknowledged < before and is_due(p, o)}

    def check_tasks(self, found, due, before=math.inf):
        if (place := _place(found.config)) in due:
            held = {(task, channel) for task, channel, _ in found.pending_writes}
            for op, event, written in self.tasks[place]:
                if event < before and not self._goes_with_the_thread(op):
                    assert written <= held, f"{place} lost acknowledged writes"

    def check_read(self, config, found, now, started):
        """One `get_tuple`, which overlapped anything, is no older than what was acknowledged before it."""
        given, due = config["configurable"], self.due(now, started)
        namespace, wanted = given.get("checkpoint_ns", ""), given.get("checkpoint_id")
        least = max((id_ for ns, id_ in due if ns == namespace and wanted in (None, id_)), default="")
        assert (_place(found.config)[1] if found else "") >= least, f"a read missed {least}"
        if found:
            self.checkpoints.check(found)
            self.check_tasks(found, due, started)

    def check_listing(self, listed, now, started=math.inf):
        due = self.due(now, started)
        assert not (lost := due.keys() - {_place(f.config) for f in listed}), f"lost {sorted(lost)}"
        for found in listed:
            self.checkpoints.check(found)
            self.check_tasks(found, due, started)

    def check_instant(self, listed, now):
        """A listing during which nothing else happened."""
        self.check_listing(listed, now)
        self.visible = {_place(found.config): _content(found.checkpoint)[0] for found in listed}
        assert not (back := self.removed & self.visible.keys()), f"removed, yet visible: {sorted(back)}"
        assert not (back := self.erased_words & self.words()), f"deleted, yet visible: {sorted(back)}"

    def words(self):
        return {word for words in self.visible.values() for word in words if word.strip("+")}


class ItemPromises:
    """One store item: it holds the value of a write that no acknowledged write has followed."""

    def __init__(self):
        self.ops = [Op("delete_item", None, -1, 0, math.inf, over=-1, ok=True)]

    def allowed(self, now, started):
        settled = max(op.start for op in self.ops if op.ok and op.precedes(started))
        standing = [op for op in self.ops if not op.precedes(settled)]
        may_expire = any(now > op.at + op.ttl - EXPIRY_MARGIN for op in standing)
        return {op.detail for op in standing} | ({None} if may_expire else set())

    def check(self, word, now, started=math.inf):
        assert word in (allowed := self.allowed(now, started)), f"an item holds {word}, not one of {allowed}"


class SessionPromises:
    """One chat session: whole batches, once each, in an order that agrees with the callers'."""

    def __init__(self):
        self.ops = []

    def check(self, words, now, started=math.inf):
        added = {op.detail[0]: op for op in self.ops if op.kind == "add"}
        clears = [op for op in self.ops if op.kind == "clear"]
        held = [added[word] for word in words if word in added]
        assert words == [word for op in held for word in op.detail], f"a batch is not whole: {words}"
        assert len(set(held)) == len(held), f"a batch is there twice: {words}"
        for position, op in enumerate(held):
            assert not any(later.ok and later.precedes(op.start) for later in held[position:]), "out of order"
            assert not any(c.ok and op.precedes(c.start) and c.precedes(started) for c in clears), "uncleared"
        for op in added.values():
            if op.ok and op.precedes(started) and op not in held:
                # A session expires whole, counted from a first message that any call may have added.
                cleared = max((c.start for c in clears if c.ok and c.precedes(op.start)), default=0)
                ends = (first.at + first.ttl for first in added.values() if not first.precedes(cleared))
                expired = any(op.at - EXPIRY_MARGIN < end < now + EXPIRY_MARGIN for end in ends)
                assert expired or not all(c.precedes(op.start) for c in clears), f"lost the batch {op.detail}"
