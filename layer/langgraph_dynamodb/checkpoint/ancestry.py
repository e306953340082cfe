"""A DeltaChannel's history: the writes of a checkpoint's ancestors, back to the channel's last value."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from langgraph.checkpoint.base import DeltaChannelHistory, PendingWrite

from ..aws.items import Row
from ..errors import corrupt
from ..storage import keys
from . import layout, pending
from .calls import Call
from .layout import ORIGINS
from .reading import HISTORY_BYTES, Reader
from .timeline import Timeline, missing


def delta_history(reader: Reader, call: Call, channels: Sequence[str]) -> dict[str, DeltaChannelHistory]:
    """Hidden and logically expired ancestors count. One that is gone, or short of its writes, raises."""
    timeline, row = _open(reader, call)
    newest_first: dict[str, list[PendingWrite]] = {channel: [] for channel in channels}
    seeds: dict[str, Any] = {}
    open_channels = {channel: keys.segment(channel) for channel in channels}
    visited: set[str] = set()
    while row and open_channels and (parent := _parent(timeline, row, visited)):
        writes = pending.read(reader.storage, reader.codec, timeline.writes(parent))
        needed = row.get(ORIGINS, {})
        if len({w.task_id for w in writes if keys.segment(w.channel) in needed}) < row.get(layout.FEEDERS, 0):
            raise missing("an earlier write to a DeltaChannel")
        for write in reversed(writes):
            if write.channel in open_channels:
                newest_first[write.channel].append(
                    (write.task_id, write.channel, reader.codec.load(write.plain))
                )
        # The parent's own attributes say which channels it holds no value of, so most are never decoded.
        if undecided := [c for c, name in open_channels.items() if name not in parent.get(ORIGINS, ())]:
            checkpoint = reader.codec.load(timeline.plain(parent))
            for channel in undecided:
                if channel in checkpoint["channel_values"]:
                    seeds[channel] = checkpoint["channel_values"][channel]
                    del open_channels[channel]
                elif open_channels[channel] in needed and channel not in checkpoint["channel_versions"]:
                    del open_channels[channel]
        row = parent
    histories = {channel: DeltaChannelHistory(writes=found[::-1]) for channel, found in newest_first.items()}
    for channel, seed in seeds.items():
        histories[channel]["seed"] = seed
    return histories


def _open(reader: Reader, call: Call) -> tuple[Timeline, Row | None]:
    """The target checkpoint, with the ancestors that it says it needs and their writes already fetched."""
    place = call.place
    target = place.checkpoint(call.checkpoint_id) if call.checkpoint_id else None
    sighting = reader.memory.sightings.get(place.key(target)) if target else None
    if (row := sighting.row if sighting else None) is None:
        timeline, row = reader.find(call)
        if row is None or ORIGINS not in row:
            return timeline, row
    high = row["SK"]
    low = min([high, *map(place.checkpoint, row.get(ORIGINS, {}).values())])
    tip = reader.memory.tips.get(place)
    if tip and tip.sort_key == high:
        # Little or nothing is newer than a tip, so one range serves for checkpoints and writes.
        thread, pages, _ = reader.opening(place, low, layout.writes_end(low))
        found = [fetched for page in pages for fetched in page.rows]
        thread = thread or next((fetched for fetched in found if fetched["SK"] == layout.THREAD_SK), None)
    else:
        fetch = Timeline(reader.storage, reader.codec, place, None).fetch
        writes = partial(fetch, layout.writes_prefix(high), layout.writes_end(low))
        thread, pages, (found,) = reader.opening(place, low, high, writes)
        found += [fetched for page in pages for fetched in page.rows]
    timeline = reader.timeline(place, thread, HISTORY_BYTES)
    timeline.add_writes(
        found, [fetched for fetched in timeline.add_checkpoints(found) if fetched["SK"] <= high]
    )
    if high not in timeline.checkpoints:
        raise missing("the checkpoint that was just read")
    return timeline, timeline.checkpoints[high]


def _parent(timeline: Timeline, row: Row, visited: set[str]) -> Row | None:
    sort_key = layout.parent_sk(row)
    if sort_key is None or layout.FRESH_START in row:
        return None
    visited.add(row["SK"])
    if sort_key in visited:
        raise corrupt("a checkpoint is its own ancestor")
    if sort_key not in timeline.checkpoints:
        page = timeline.page_down_from(sort_key)
        timeline.fetch_writes(timeline.add_checkpoints(page))
    if sort_key not in timeline.checkpoints:
        raise missing("an ancestor that a DeltaChannel is rebuilt from")
    return timeline.checkpoints[sort_key]
