"""Copying a session batch by batch, with its times: for export, import and migration. Not public."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from langchain_core.messages import BaseMessage

from ..errors import invalid, require_int
from ..storage import rows
from .chat import DynamoDBChatMessageHistory, SessionInfo
from .writer import Origin


class Batch(NamedTuple):
    messages: Sequence[BaseMessage]
    added_at: datetime
    """The first message's time. Each further message is a microsecond later."""
    position: int
    """How many messages come before it in the session."""


def read_batches(
    history: DynamoDBChatMessageHistory, session_id: str
) -> tuple[SessionInfo, list[Batch]] | None:
    """A session and its batches, oldest first, as of one moment; `None` if there is no such session."""
    session, found = history._read(session_id)
    if session is None:
        return None
    batches, position = [], 0
    for timed in found:
        batches.append(Batch([message for message, _ in timed], timed[0].added_at, position))
        position += len(timed)
    return history._info(session), batches


def append_batch(
    history: DynamoDBChatMessageHistory,
    session_id: str,
    batch: Batch,
    *,
    owner: str | None = None,
    expires_at: datetime | None = None,
) -> bool:
    """Append a batch if the session has exactly `batch.position` messages, and say whether it did.

    Safe to repeat: nothing is written if the session already reaches the batch's end, or if `expires_at` has
    passed. Any other count raises `CONFLICT`. The first batch sets the session's expiry, whatever `ttl=` is.
    """
    first_at = rows.exact_micros("added_at", batch.added_at)
    if first_at < 0:
        raise invalid("added_at", "must not be earlier than 1970")
    expires = None if expires_at is None else rows.exact_micros("expires_at", expires_at)
    origin = Origin(require_int("position", batch.position, 0), first_at, expires)
    if expires is not None and expires <= rows.micros(history.storage.now()):
        return False
    return history._append(session_id, batch.messages, owner, origin)
