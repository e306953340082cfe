"""Other packages' backends with data of their own making, and ways to compare them with ours."""

import contextlib
import io
import os
import uuid
from dataclasses import dataclass

import langgraph_checkpoint_aws
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

from langgraph_dynamodb import DynamoDBChatMessageHistory, DynamoDBSaver, DynamoDBStore
from langgraph_dynamodb.transfer.exporting import export_table
from langgraph_dynamodb.transfer.importing import import_table
from tests.support.graphs import config

WRITES = {"PutItem", "UpdateItem", "DeleteItem", "TransactWriteItems", "BatchWriteItem", "PutObject"}


@dataclass
class Order:
    """A class of the user's own."""

    number: int


def encrypted():
    return EncryptedSerializer.from_pycryptodome_aes(key=b"k" * 32)


def noise(size):
    """Text that compresses to half its length at best."""
    return os.urandom(size // 2).hex()


class WorldSession:
    """As much of a boto3 session as other packages use, with clients that reach a test's world."""

    region_name = "us-east-1"

    def __init__(self, world):
        self._world = world

    def client(self, service=None, **options):
        return self._world.backend.client(service or options["service_name"], self._world._send)


@contextlib.contextmanager
def table_in(world, *key):
    name = f"source-{uuid.uuid4().hex[:12]}"
    world.dynamodb.create_table(
        TableName=name,
        KeySchema=[{"AttributeName": n, "KeyType": t} for n, t in zip(key, ("HASH", "RANGE"), strict=False)],
        AttributeDefinitions=[{"AttributeName": n, "AttributeType": "S"} for n in key],
        BillingMode="PAY_PER_REQUEST",
    )
    world.dynamodb.get_waiter("table_exists").wait(TableName=name)
    yield name
    world.dynamodb.delete_table(TableName=name)


def aws_saver(world, table):
    return langgraph_checkpoint_aws.DynamoDBSaver(
        table,
        session=WorldSession(world),
        enable_checkpoint_compression=True,
        s3_offload_config={"bucket_name": world.bucket, "key_prefix": "old"},
        consistent_read=True,
    )


def snapshots(graph, thread="t"):
    """A thread's whole history, ids included."""
    return [
        (s.config["configurable"]["checkpoint_id"], s.values, s.next, s.metadata, s.created_at, s.interrupts)
        for s in graph.get_state_history(config(thread))
    ]


def tell(graph, *words, where=None):
    for word in words:
        graph.invoke({"messages": [HumanMessage(word, id=word)]}, where or config(), durability="sync")
        where = None


def written(world):
    return WRITES.intersection(world.operations())


def reasons(report):
    return [(problem.record, problem.code) for problem in report.problems]


class Adapters:
    def __init__(self, world, **options):
        self.world, self.serde = world, options.get("serde")
        self.saver = DynamoDBSaver(**world.options(**options), owner_key="user")
        options.pop("ttl", None)
        self.store = DynamoDBStore(**world.options(**options))
        self.history = DynamoDBChatMessageHistory(**world.options(**options))

    def export(self, **options):
        file = io.StringIO()
        self.exported = export_table(file, self.store, self.history, **options)
        return file.getvalue()

    def load(self, text, **options):
        return import_table(io.StringIO(text), self.store, self.history, serde=self.serde, **options)
