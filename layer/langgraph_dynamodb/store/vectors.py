"""An item's vectors as its row holds them: unit length, float16, with a checksum. Needs no numpy."""

import hashlib
import math
import struct
import zlib
from collections.abc import Iterable, Sequence

from ..aws.items import Row
from ..errors import corrupt, invalid
from ..storage import keys
from ..storage.codec import Sealed
from ..storage.objects import POINTER
from .layout import DIGESTS, DIMS, MODEL, VECTORS

Vector = Sequence[float]

NONE: Row = dict.fromkeys((VECTORS, VECTORS + POINTER, DIGESTS, DIMS, MODEL))
"""The attributes of an item without vectors. As an update, they remove the ones that it had."""

_FLOAT16 = b"h"
_HEADER_BYTES = 5
_DIGEST_BYTES = 8
# Rounding to float16 moves a length by less than this, so packing an unpacked vector changes nothing.
_NEARLY_UNIT = 1e-3


def unit(vector: Vector, dims: int) -> Vector:
    """A model's output, checked and scaled to length 1: cosine ignores length, and float16 overflows."""
    try:
        count, length = len(vector), math.hypot(*vector)
    except (TypeError, OverflowError):
        raise invalid("index.embed", "must return a list of numbers for each text") from None
    if count != dims:
        raise invalid("index.dims", f"is {dims}, but the model returned a vector of {count} numbers")
    if not math.isfinite(length):
        raise invalid("index.embed", "returned a vector that holds NaN or infinity")
    if length == 0:
        return [0.0] * dims  # Without -0.0, whose bytes are not zero.
    if abs(length - 1) < _NEARLY_UNIT:
        return vector
    return [float(number) / length for number in vector]


def attributes(vectors: Iterable[Vector], dims: int, model: str) -> Row:
    """What a row holds for these vectors. Equal ones are stored once."""
    packed = dict.fromkeys(struct.pack(f"<{dims}e", *unit(vector, dims)) for vector in vectors)
    if not packed:
        return NONE
    body = b"".join(packed)
    return NONE | {
        VECTORS: Sealed(_FLOAT16 + zlib.crc32(body).to_bytes(4) + body),
        DIGESTS: b"".join(filter(None, (_digest(vector, model) for vector in packed))) or None,
        DIMS: dims,
        MODEL: model,
    }


def _digest(packed: bytes, model: str) -> bytes | None:
    """What names a vector in a backend. A zero vector has no direction, and backends refuse it."""
    if not packed.strip(b"\0"):
        return None
    return hashlib.sha256(keys.to_bytes(model) + b"\0" + packed).digest()[:_DIGEST_BYTES]


def digests(row: Row) -> list[str]:
    """The names of a row's vectors, known without reading them from S3."""
    stored: bytes = row.get(DIGESTS, b"")
    return stored.hex(" ", _DIGEST_BYTES).split()


def numbers(row: Row, stored: bytes) -> bytes:
    """A row's vectors as consecutive little-endian float16 numbers."""
    body = stored[_HEADER_BYTES:]
    if stored[:_HEADER_BYTES] != _FLOAT16 + zlib.crc32(body).to_bytes(4):
        raise corrupt("an item's vectors fail their checksum")
    if not body or not row.get(DIMS) or len(body) % (2 * row[DIMS]):
        raise corrupt("an item's vectors do not have its dimensions")
    return body


def unpack(row: Row, stored: bytes) -> list[tuple[str | None, list[float]]]:
    """Each of a row's vectors, after its name in `digests` if it has one."""
    body, size = numbers(row, stored), 2 * row[DIMS]
    each = (body[start : start + size] for start in range(0, len(body), size))
    return [
        ((_digest(packed, row[MODEL]) or b"").hex() or None, list(struct.unpack(f"<{row[DIMS]}e", packed)))
        for packed in each
    ]
