"""A thread's checkpoints as a tree of forks, with what each one cost."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from ..aws.items import WRITE_UNIT_BYTES, Row, size_of
from ..checkpoint import layout
from ..checkpoint.saver import DynamoDBSaver
from ..storage.objects import pointers
from ..transfer.steps import Address
from ..transfer.stored import StoredThread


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
        return sum(math.ceil(size_of(row) / WRITE_UNIT_BYTES) for row in found) * (2 if in_transaction else 1)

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
