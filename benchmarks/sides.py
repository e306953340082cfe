"""The two libraries, each set up as its users would, on a table and a bucket of its own.

Each is imported only when used, so that a process which measures one holds nothing of the other.
"""

import functools
import time
import uuid
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class _Side:
    endpoint: str
    table: str = field(default_factory=lambda: f"bench-{uuid.uuid4().hex[:8]}")
    """Also the bucket's name."""


class Ours(_Side):
    """On its defaults, indexes included."""

    name = "ours"

    def create(self) -> None:
        from langgraph_dynamodb import create_table

        with self._connection() as connection:
            create_table(self.table, connection=connection)
            connection.client("s3").create_bucket(Bucket=self.table)

    def _connection(self, clock: Any = time) -> Any:
        from langgraph_dynamodb import Connection

        return Connection(endpoint_url=self.endpoint, clock=clock)

    def saver(self, like: Any = None) -> Any:
        """A new saver. It knows no thread, but has the open connections of the saver that it is `like`."""
        from langgraph_dynamodb import DynamoDBSaver

        connection = like.storage.connection if like else self._connection()
        return DynamoDBSaver(self.table, bucket=self.table, connection=connection)

    def store(self, index: Any = None, *, clock: Any = time, **options: Any) -> Any:
        from langgraph_dynamodb import DynamoDBStore

        connection = self._connection(clock)
        return DynamoDBStore(self.table, bucket=self.table, index=index, connection=connection, **options)

    def history(self) -> Any:
        from langgraph_dynamodb import DynamoDBChatMessageHistory

        return DynamoDBChatMessageHistory(self.table, bucket=self.table, connection=self._connection())


class Peer(_Side):
    """langgraph-checkpoint-aws at its cheapest correct settings."""

    name = "peer"

    def create(self) -> None:
        import boto3

        keys = {"PK": "HASH", "SK": "RANGE"}
        boto3.client("dynamodb", endpoint_url=self.endpoint).create_table(
            TableName=self.table,
            KeySchema=[{"AttributeName": name, "KeyType": kind} for name, kind in keys.items()],
            AttributeDefinitions=[{"AttributeName": name, "AttributeType": "S"} for name in keys],
            BillingMode="PAY_PER_REQUEST",
        )
        boto3.client("s3", endpoint_url=self.endpoint).create_bucket(Bucket=self.table)

    def saver(self, like: Any = None) -> Any:
        """The peer remembers nothing between calls, so one saver is as new as another."""
        from langgraph_checkpoint_aws import DynamoDBSaver

        return like or DynamoDBSaver(
            self.table,
            session=_peer_session(),
            endpoint_url=self.endpoint,
            enable_checkpoint_compression=True,
            consistent_read=True,
            s3_offload_config={"bucket_name": self.table, "endpoint_url": self.endpoint},
        )

    def store(self, index: Any = None) -> Any:
        from langgraph_checkpoint_aws import DynamoDBStore

        return DynamoDBStore(
            self.table, boto3_session=_peer_session(), endpoint_url=self.endpoint, index=index
        )


@functools.cache
def _peer_session() -> Any:
    """One for the process. Given none, the peer makes one for each client, and each parses its own models."""
    import boto3

    return boto3.Session()


Side = Ours | Peer


def both(endpoint: str) -> tuple[Ours, Peer]:
    """Each side on an empty table."""
    sides = Ours(endpoint), Peer(endpoint)
    for side in sides:
        side.create()
    return sides
