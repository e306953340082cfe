"""Migrating chat sessions from `langchain-community`'s `DynamoDBChatMessageHistory`."""

from typing import Any

from langchain_core.messages import BaseMessage, messages_from_dict

from ..aws.items import Row
from ..errors import invalid
from ..history.batches import Batch, append_batch
from ..history.chat import DynamoDBChatMessageHistory
from ..storage import rows
from . import tables
from .report import WORKERS, Progress, Transfer, TransferReport, diverged, session_name, unverified
from .tables import SourceTable


def migrate_chat_history(
    source: SourceTable,
    target: DynamoDBChatMessageHistory,
    *,
    messages_attribute: str = "History",
    dry_run: bool = False,
    workers: int = WORKERS,
    progress: Progress | None = None,
) -> TransferReport:
    """Append to each session the messages that the target lacks, and read them back.

    A session's id is its row's partition key, followed by `#` and the sort key if the table has one.

    Args:
        source: The table of `langchain-community`'s history.
        target: Its `ttl` counts from the copy.
        messages_attribute: The source's `history_messages_key`. The rest are as for `migrate_checkpoints`.
    """
    if not isinstance(source, SourceTable):
        raise invalid("source", 'must be a SourceTable, such as SourceTable("SessionTable")')
    if not isinstance(target, DynamoDBChatMessageHistory):
        raise invalid("target", "must be this package's DynamoDBChatMessageHistory")
    transfer = Transfer(target.storage, dry_run, workers, progress)
    storage = source.open(target.storage)
    key = [part["AttributeName"] for part in storage.table.request("DescribeTable")["Table"]["KeySchema"]]

    def migrate(row: Row) -> None:
        session_id = "#".join(str(row[name]) for name in key)
        with transfer.isolated("sessions", session_name(session_id)):
            if not isinstance(records := row.get(messages_attribute), list):
                raise invalid("messages_attribute", f"{messages_attribute!r} is not a list in this row")
            transfer.count("sessions", _copied(transfer, target, session_id, messages_from_dict(records)))

    transfer.each(migrate, (row for row in tables.scan(storage) if rows.VERSION not in row))
    return transfer.report()


def _copied(
    transfer: Transfer, target: DynamoDBChatMessageHistory, session_id: str, messages: list[BaseMessage]
) -> str:
    held = target.get_messages(session_id)
    if not messages:
        return "empty"
    # The source's `history_size` drops old messages, so it may start anywhere in what was copied before.
    starts = (n for n in range(len(held) or 1) if _overlap(held[n : n + len(messages)], messages))
    if (start := next(starts, None)) is None:
        raise diverged()
    if not (news := messages[len(held) - start :]):
        return "unchanged" if start + len(messages) == len(held) else "newer"
    if not transfer.dry_run:
        now, ttl = target.storage.now(), target.ttl_seconds
        expires_at = None if ttl == rows.FOREVER else rows.as_datetime(rows.micros(now + ttl))
        batch = Batch(news, rows.as_datetime(rows.micros(now)), len(held))
        append_batch(target, session_id, batch, expires_at=expires_at)
        if target.get_messages(session_id)[start : start + len(messages)] != messages:
            raise unverified()
    transfer.count("messages", "copied", len(news))
    return "copied"


def _overlap(held: list[Any], messages: list[Any]) -> bool:
    return held == messages[: len(held)]
