"""One namespace as one call sees it: the rows fetched so far, and the frames replayed from them."""

from collections.abc import Iterable
from typing import NamedTuple

from ..aws.items import Row
from ..aws.table import between
from ..errors import DynamoDBLangGraphError, ErrorCode, corrupt
from ..storage import rows
from ..storage.cache import Recent
from ..storage.codec import Codec, Plain
from ..storage.engine import Storage
from ..storage.objects import has_payload
from . import layout
from .layout import Place


class Frame(NamedTuple):
    """A checkpoint's serialized bytes, and where they stand in their chain."""

    sort_key: str
    write_id: str
    plain: Plain
    keyframe_id: str
    keyframe_bytes: int
    depth: int = 1
    delta_bytes: int = 0

    @classmethod
    def of(cls, row: Row, plain: Plain, sealed_bytes: int, base: "Frame | None") -> "Frame":
        own = (row["SK"], row[layout.WRITE_ID], plain)
        if base is None:
            return cls(*own, layout.checkpoint_id_of(row), sealed_bytes)
        return cls(
            *own, base.keyframe_id, base.keyframe_bytes, base.depth + 1, base.delta_bytes + sealed_bytes
        )

    def is_of(self, row: Row) -> bool:
        return (self.sort_key, self.write_id) == (row["SK"], row[layout.WRITE_ID])


def missing(what: str) -> DynamoDBLangGraphError:
    message = f"{what} is gone, so the state cannot be rebuilt; restore the table, or delete the thread"
    return DynamoDBLangGraphError(ErrorCode.EXPIRED_ANCESTOR, message)


class Timeline:
    """`keep_bytes` of replayed frames are kept, so that reading a chain backwards replays it once."""

    def __init__(
        self,
        storage: Storage,
        codec: Codec,
        place: Place,
        thread: Row | None,
        *,
        tip: Frame | None = None,
        keep_bytes: int = 0,
    ) -> None:
        self.storage = storage
        self.codec = codec
        self.place = place
        self.thread = thread
        self.now = storage.now()
        self.checkpoints: dict[str, Row] = {}
        self._writes: dict[str, list[Row]] = {}
        self._newest: str | None = None
        self._tip = tip
        self._frames: Recent[Frame] = Recent(keep_bytes, lambda frame: len(frame.plain))

    def counts(self, row: Row) -> bool:
        return (
            rows.ours(row)
            and layout.counts(row, layout.generation_of(self.thread), self.now)
            and not layout.lapsed(self.thread, self.now)
        )

    def add_checkpoints(self, found: Iterable[Row], *, from_top: bool = False) -> list[Row]:
        """Take in fetched rows, and return those that are the thread's checkpoints, newest first.

        `from_top` promises that no checkpoint is newer than these, other than ones already added.
        """
        added = [row for row in found if layout.kind_of(row) == layout.CHECKPOINT and self.counts(row)]
        added.sort(key=lambda row: row["SK"], reverse=True)
        self.checkpoints.update((row["SK"], row) for row in added)
        if from_top and self._newest is None:
            self._newest = next((row["SK"] for row in added if layout.HIDDEN not in row), None)
        return added

    def add_writes(self, found: Iterable[Row], complete_for: Iterable[Row]) -> None:
        """Take in fetched rows, which hold all the pending writes of some checkpoints."""
        groups: dict[str, list[Row]] = {}
        for checkpoint in complete_for:
            groups[layout.writes_prefix(checkpoint["SK"])] = self._writes[checkpoint["SK"]] = []
        for row in found:
            if layout.kind_of(row) == layout.WRITES and self.counts(row):
                groups.get(layout.prefix_of(row), []).append(row)

    def fetch(self, low: str, high: str) -> list[Row]:
        return list(self.storage.rows(between(self.place.pk, low, high))) if low <= high else []

    def page_down_from(self, sort_key: str) -> list[Row]:
        below = between(self.place.pk, self.place.section(layout.CHECKPOINT), sort_key)
        return self.storage.table.page(below, descending=True).rows

    def fetch_writes(self, checkpoints: list[Row]) -> None:
        """Have the pending writes of checkpoints, given newest first, in one range."""
        if wanted := [row for row in checkpoints if row["SK"] not in self._writes]:
            low, high = layout.writes_prefix(wanted[0]["SK"]), layout.writes_end(wanted[-1]["SK"])
            self.add_writes(self.fetch(low, high), wanted)

    def writes(self, checkpoint: Row) -> list[Row]:
        self.fetch_writes([checkpoint])
        return self._writes[checkpoint["SK"]]

    def forget(self, checkpoint: Row) -> None:
        """Drop what no older checkpoint can need."""
        self.checkpoints.pop(checkpoint["SK"], None)
        self._writes.pop(checkpoint["SK"], None)
        self._frames.pop(checkpoint["SK"])

    def visible(self, row: Row) -> bool:
        if layout.HIDDEN in row:
            return False
        # The newest checkpoint lives as long as its thread, which only the thread's row can vouch for.
        return not layout.lapsed(row, self.now) or (self.thread is not None and self._is_newest(row))

    def _is_newest(self, row: Row) -> bool:
        if self._newest is None:
            newer = between(self.place.pk, row["SK"], self.place.section_end(layout.CHECKPOINT))
            found = self.storage.rows(newer, attributes=layout.OUTLINE, descending=True, limit=8)
            self._newest = next((r["SK"] for r in found if self.counts(r) and layout.HIDDEN not in r), "")
        return bool(self._newest == row["SK"])

    def payload(self, row: Row, attribute: str) -> bytes:
        return self.codec.open(self.storage.load(row, attribute))

    def plain(self, row: Row) -> Plain:
        """The checkpoint's serialized bytes, as its last put gave them."""
        replaced = has_payload(row, layout.REPLACEMENT)
        return self.payload(row, layout.REPLACEMENT) if replaced else self.frame(row).plain

    def frame(self, row: Row) -> Frame:
        """The row's original frame, replayed from the nearest one at hand or from its keyframe."""
        path: list[Row] = []
        step: Row | None = row
        frame = None
        while step and not (frame := self._at_hand(step)):
            path.append(step)
            if len(path) > layout.MAX_CHAIN_FRAMES:
                raise corrupt("a chain of deltas never reaches its keyframe")
            step = self._base(step)
        path.reverse()
        for step, sealed in zip(path, self.storage.load_many([(r, layout.FRAME) for r in path]), strict=True):
            step[layout.FRAME] = sealed  # A listing may replay this chain again.
            unseal = self.codec.open_to_keep if step is row else self.codec.open
            plain = unseal(sealed, frame.plain if frame else None)
            frame = self._frames.put(step["SK"], Frame.of(step, plain, len(sealed), frame))
        assert frame is not None
        return frame

    def _at_hand(self, row: Row) -> Frame | None:
        for frame in (self._frames.get(row["SK"]), self._tip):
            if frame and frame.is_of(row):
                return frame
        return None

    def _base(self, row: Row) -> Row | None:
        if (base := layout.base_sk(row)) is None:
            return None
        if base >= row["SK"]:
            raise corrupt("a delta's parent is not older than the delta")
        if base not in self.checkpoints:
            self.add_checkpoints(self.fetch(self.place.checkpoint(row[layout.KEYFRAME]), base))
        if base not in self.checkpoints:
            raise missing("an earlier frame of this checkpoint's chain")
        return self.checkpoints[base]
