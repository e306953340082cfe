"""A thread's state and steps, read without the graph that wrote them."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from langchain_core.messages import BaseMessage
from langgraph.checkpoint.serde.types import ERROR, INTERRUPT, _DeltaSnapshot, _TranscriptRef
from langgraph.graph.message import add_messages
from langgraph.types import Overwrite

from ..aws.items import Row, size_of
from ..checkpoint import layout
from ..checkpoint.saver import DynamoDBSaver
from ..storage.objects import pointers
from ..transfer.steps import Address
from ..transfer.stored import StoredThread

_INTERNAL = ("__", "branch:", "join:")
_WRITE_UNIT = 1024


@dataclass(frozen=True)
class State:
    thread_id: str
    checkpoint_id: str
    created_at: datetime
    metadata: dict[str, Any]
    values: dict[str, Any]
    deltas: dict[str, Any]
    """DeltaChannels of anything but messages. Only the graph has the reducer that makes their value."""
    interrupts: list[Any]
    errors: list[Any]


def read_state(saver: DynamoDBSaver, config: Any) -> State | None:
    if (found := saver.get_tuple(config)) is None:
        return None
    values, deltas = {}, {}
    for name, value in found.checkpoint["channel_values"].items():
        if isinstance(value, _TranscriptRef):
            value = [entry.value for entry in saver.get_transcript(config=found.config, ref=value).entries]
        if not name.startswith(_INTERNAL):
            values[name] = _unwrapped(value)
    metadata: dict[str, Any] = dict(found.metadata)
    replayed = [name for name in metadata.get("counters_since_delta_snapshot") or () if name not in values]
    for name, history in saver.get_delta_channel_history(config=found.config, channels=replayed).items():
        seed, writes = _unwrapped(history.get("seed")), [write[2] for write in history["writes"]]
        if (messages := _as_messages([seed or [], *writes])) is not None:
            values[name] = messages
        else:
            deltas[name] = {"seed": seed, "writes": writes}
    pending = found.pending_writes or []
    asked = [one for _, channel, some in pending if channel == INTERRUPT for one in _listed(some)]
    return State(
        found.config["configurable"]["thread_id"],
        found.checkpoint["id"],
        datetime.fromisoformat(found.checkpoint["ts"]),
        metadata,
        values,
        deltas,
        [getattr(interrupt, "value", interrupt) for interrupt in asked],
        [error for _, channel, error in pending if channel == ERROR],
    )


def _unwrapped(value: Any) -> Any:
    return value.value if isinstance(value, _DeltaSnapshot) else value


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _as_messages(writes: list[Any]) -> Any:
    """The writes under LangGraph's own reducer, if they are messages."""
    if not any(isinstance(member, BaseMessage) for write in writes for member in _listed(write)):
        return None
    messages: Any = []
    try:
        for write in writes:
            messages = (
                add_messages([], write.value)
                if isinstance(write, Overwrite)
                else add_messages(messages, write)
            )
    except (ValueError, TypeError, NotImplementedError):
        return None
    return messages


@dataclass(frozen=True)
class StepCost:
    """A checkpoint, with its pending writes and the transcript entries that it added."""

    checkpoint_id: str
    namespace: str
    parent_id: str | None
    step: int | None
    source: str | None
    frame: str
    hidden: bool
    bytes: int
    s3_objects: int
    write_units: int
    """For writing each row once, as it now is. A transaction counts double."""


def read_steps(saver: DynamoDBSaver, thread_id: str) -> list[StepCost]:
    storage = saver.storage
    thread = StoredThread(storage, storage.codec(saver.serde), thread_id)
    by_write: defaultdict[str, list[Row]] = defaultdict(list)
    for row in thread.outline.rows.values():
        by_write[row[layout.WRITE_ID]].append(row)
    writes = {address: thread.write_rows(address) for address in thread.checkpoints}

    def units(found: list[Row]) -> int:
        in_transaction = len(found) > 1 or any(map(pointers, found))
        return sum(math.ceil(size_of(row) / _WRITE_UNIT) for row in found) * (2 if in_transaction else 1)

    def object_bytes(path: str) -> int:
        return int(storage.objects.bucket.request("HeadObject", Key=path)["ContentLength"])

    def cost(address: Address) -> StepCost:
        row, metadata = thread.checkpoints[address], thread.metadata(address)
        requests = [by_write[row[layout.WRITE_ID]], *([write] for write in writes[address])]
        stored = [found for request in requests for found in request]
        paths = [path for found in stored for path in pointers(found).values()]
        return StepCost(
            *address,
            row.get(layout.PARENT),
            metadata.get("step"),
            metadata.get("source"),
            "delta" if layout.KEYFRAME in row else "key",
            address not in thread.visible,
            sum(map(size_of, stored)) + sum(map(object_bytes, paths)),
            len(paths),
            sum(map(units, requests)),
        )

    return storage.pool.map(cost, sorted(thread.checkpoints), 8) if thread.visible else []


def branches(steps: list[StepCost]) -> Iterator[tuple[str, StepCost]]:
    """Steps in a tree's order, each after the lines that lead to it. Only a fork indents."""
    known = {step.checkpoint_id for step in steps}
    children: defaultdict[str | None, list[StepCost]] = defaultdict(list)
    for step in steps:
        children[step.parent_id if step.parent_id in known else None].append(step)
    stack = [("* ", "", root) for root in reversed(children[None])]
    while stack:
        lead, under, step = stack.pop()
        yield lead, step
        if following := children[step.checkpoint_id]:
            # The newest branch goes straight on, so that a thread of many forks stays narrow.
            *abandoned, newest = following
            stack.append((under + "* ", under, newest))
            stack += [(under + "├─* ", under + "│ ", child) for child in reversed(abandoned)]
