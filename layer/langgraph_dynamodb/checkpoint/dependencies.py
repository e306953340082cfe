"""Which of a thread's rows are still needed. Pure: it sees plain attributes, and never a payload."""

from collections import defaultdict
from collections.abc import Iterable

from ..aws.items import Row
from ..storage import rows
from . import layout
from .layout import Place


class Outline:
    """The rows that count in one thread, or in one of its namespaces."""

    def __init__(self, found: Iterable[Row]) -> None:
        self.rows = {row["SK"]: row for row in found}
        self._namespaces: defaultdict[Place, list[Row]] = defaultdict(list)
        self._groups: defaultdict[str, list[Row]] = defaultdict(list)
        for _, row in sorted(self.rows.items(), reverse=True):
            if layout.kind_of(row) == layout.CHECKPOINT:
                self._namespaces[Place.of(row)].append(row)
            else:
                self._groups[layout.prefix_of(row)].append(row)

    def unhidden(self) -> list[list[Row]]:
        """For each namespace that has any, its checkpoints that are not hidden, newest first."""
        kept = ([row for row in found if layout.HIDDEN not in row] for found in self._namespaces.values())
        return [found for found in kept if found]

    def newest(self) -> list[Row]:
        return [found[0] for found in self.unhidden()]

    def in_use(self, since: float) -> list[Row]:
        """The checkpoints that a reader could have seen at any time after `since`."""
        used = []
        for found in self._namespaces.values():
            superseded = rows.FOREVER
            for row in found:
                # A namespace's newest checkpoint lives past its own time, until a newer one is written.
                expired = max(rows.seconds_at(row, layout.EXPIRES), superseded)
                if min(rows.seconds_at(row, layout.HIDDEN), expired) > since:
                    used.append(row)
                if layout.HIDDEN not in row:
                    superseded = rows.seconds_at(row, layout.WRITTEN)
        return used

    def states(self, checkpoints: Iterable[Row]) -> dict[str, Row]:
        """These checkpoints, and the ancestors from which their DeltaChannels are rebuilt."""
        found = {row["SK"]: row for row in checkpoints}
        walked: set[tuple[str, str]] = set()
        for start in list(found.values()):
            for channel in start.get(layout.ORIGINS, ()):
                row: Row | None = start
                while row and channel in row.get(layout.ORIGINS, ()) and (row["SK"], channel) not in walked:
                    walked.add((row["SK"], channel))
                    if row := self.rows.get(layout.parent_sk(row) or ""):
                        found[row["SK"]] = row
        return found

    def needs(self, checkpoints: Iterable[Row]) -> dict[str, Row]:
        """Every row that reading these checkpoints takes: frames, ancestors, writes and transcripts."""
        needed: dict[str, Row] = {}
        for state in self.states(checkpoints).values():
            frame: Row | None = state
            while frame and frame["SK"] not in needed:
                needed[frame["SK"]] = frame
                frame = self.rows.get(layout.base_sk(frame) or "")
            needed.update((row["SK"], row) for row in self._groups.get(layout.writes_prefix(state["SK"]), ()))
            for transcript, *_ in state.get(layout.TRANSCRIPTS, {}).values():
                self._add_transcript(Place.of(state), transcript, needed)
        return needed

    def is_whole(self, checkpoints: list[Row]) -> bool:
        """Whether all that these need is here. A Query can see part of a transaction, and miss a late row."""
        states, sound = self.states(checkpoints).values(), set()
        for state in states:
            frame: Row | None = state
            # A checkpoint that was put again may stand alone.
            while frame and frame["SK"] not in sound and layout.REVISION not in frame:
                sound.add(frame["SK"])
                if (base := layout.base_sk(frame)) and base not in self.rows:
                    return False
                frame = self.rows.get(base or "")
            for transcript, head, *_ in state.get(layout.TRANSCRIPTS, {}).values():
                group = self._groups.get(Place.of(state).transcript(transcript))
                if not group or group[0][layout.HEAD] < head:
                    return False
        return all(layout.parent_sk(row) in self.rows for row in checkpoints if layout.ORIGINS in row)

    def _add_transcript(self, place: Place, transcript: str | None, needed: dict[str, Row]) -> None:
        # A transcript is kept whole, because its later rows are what tell a writer to fork.
        while transcript is not None:
            group = self._groups.get(place.transcript(transcript), [])
            if not group or group[-1]["SK"] in needed:
                return
            needed.update((row["SK"], row) for row in group)
            transcript = group[-1].get(layout.FORK, [None])[0]

    def garbage(self, now: float) -> list[Row]:
        """Rows older than the grace that nothing visible within the grace depends on."""
        since = now - rows.GRACE
        needed = self.needs(self.in_use(since))
        unneeded = (row for sort_key, row in self.rows.items() if sort_key not in needed)
        return [row for row in unneeded if rows.seconds_at(row, layout.WRITTEN) <= since]
