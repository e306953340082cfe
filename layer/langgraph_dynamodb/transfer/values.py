"""Carrying and comparing values without rebuilding the objects in them."""

import copy
from typing import Any

import ormsgpack
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import EXT_TRANSCRIPT_REF, JsonPlusSerializer
from langgraph.checkpoint.serde.types import _TranscriptRef

from ..storage.codec import Codec


def _left_packed(code: int, data: bytes) -> Any:
    return (
        _TranscriptRef(*ormsgpack.unpackb(data)) if code == EXT_TRANSCRIPT_REF else ormsgpack.Ext(code, data)
    )


def opaque(serde: Any) -> Any:
    """LangGraph's serializer with every object left as its bytes; `None` for any other serializer.

    LangGraph loads an object whose class it cannot import as a dict or as `None`, without raising. Bytes that
    stay packed lose nothing that way, and run no constructor.
    """
    if type(serde) is EncryptedSerializer:
        inner = opaque(serde.serde)
        return inner and EncryptedSerializer(serde.cipher, inner)
    if type(serde) is not JsonPlusSerializer:
        return None
    clone = copy.copy(serde)
    clone._unpack_ext_hook = _left_packed
    return clone


def same(codec: Codec, one: Any, other: Any) -> bool:
    """Equal, or stored as the same bytes, as NaN, arrays and packed objects are. Key order does not count."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(same(codec, one[key], other[key]) for key in one)
    if codec.dump(one, "value") == codec.dump(other, "value"):
        return True
    if isinstance(one, list | tuple) and isinstance(other, list | tuple):
        return len(one) == len(other) and all(same(codec, *pair) for pair in zip(one, other, strict=True))
    return type(one) is type(other) and (one == other) is True
