"""Records as one payload: a task's pending writes, or the entries that a put adds to a transcript."""

from typing import Any

import ormsgpack

from ..aws.items import Row
from ..errors import corrupt
from ..storage import shapes
from ..storage.codec import Codec, Sealed
from ..storage.engine import Storage
from . import layout


def seal(codec: Codec, records: list[list[Any]], field: str) -> Sealed:
    """Each record's members are integers and bytes."""
    return codec.seal(ormsgpack.packb(records), field)


def load(storage: Storage, codec: Codec, found: list[Row], *members: shapes.Test) -> list[list[list[Any]]]:
    """The records of each row, which must have these members."""
    payloads = storage.load_many([(row, layout.ENTRIES) for row in found])
    try:
        loaded = [ormsgpack.unpackb(codec.open(sealed)) for sealed in payloads]
    except ormsgpack.MsgpackDecodeError as error:
        raise corrupt("a row's entries are malformed") from error
    if not all(map(shapes.list_of(shapes.record(*members)), loaded)):
        raise corrupt("a row's entries are malformed")
    return loaded
