"""What the fixtures hold, and how they were written. A released fixture is never written again.

To add one for a new format: `.venv/bin/python -c "from tests.format.contents import main; main()"`.
"""

import base64
import io
import json
import os
from datetime import timedelta
from pathlib import Path

from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.serde.types import _TranscriptEntry, _TranscriptRef, _TranscriptWrite

from langgraph_dynamodb import (
    DynamoDBChatMessageHistory,
    DynamoDBSaver,
    DynamoDBStore,
    DynamoDBVectorBackend,
    IndexOptions,
    JobOptions,
    PayloadOptions,
    create_table,
    sweep_orphans,
)
from langgraph_dynamodb.storage.rows import FORMAT
from langgraph_dynamodb.transfer.exporting import export_table
from langgraph_dynamodb.transfer.importing import import_table
from tests.support import emulator, graphs
from tests.support.graphs import config, put
from tests.support.world import Backend, World, aws_error, code_of

TABLE = "format-fixture"
LONG_ID = "long id #" + "é" * 200
DEEP = ("deep", *(letter * 150 for letter in "abcde"))
CIPHER = EncryptedSerializer.from_pycryptodome_aes(key=b"a fixture's key!")
DECADES = timedelta(days=30_000)
# Larger than one part of a payload, and with no stretch that comes twice.
LARGE = "".join(f"{number:04}" + "." * 1000 for number in range(3000))
INDEX = {
    "dims": 2,
    "fields": ["text"],
    "embed": lambda texts: [[text.count("a"), text.count("b")] for text in texts],
}
MESSAGES = [
    HumanMessage([{"type": "text", "text": "What is 6 x 7?"}], id="1"),
    AIMessage("", id="2", tool_calls=[{"name": "multiply", "args": {"a": 6, "b": 7.0}, "id": "call"}]),
    ToolMessage("42", tool_call_id="call", id="3"),
]
PAUSED = graphs.nested(graphs.SNAPSHOTTING, graphs.say("x"), graphs.ask)
DELTA = graphs.line(graphs.SNAPSHOTTING, graphs.say("x"), graphs.say("y"))


class Aside(HumanMessage):
    """A message of the user's own class."""


OWN_CLASSES = JsonPlusSerializer(allowed_msgpack_modules=[("tests.format.contents", "Aside")])


def write_rare_threads(world, saver):
    graph = DELTA.compile(checkpointer=saver)
    graph.invoke({"log": ["old"]}, config("afresh"))
    graph.invoke({"log": ["new"]}, config("afresh", checkpoint_id="1f000000-0000-6000-8000-000000000000"))

    longer = DynamoDBSaver(**world.options(ttl=timedelta(days=36_500), owner_key="user"))
    put(DynamoDBSaver(**world.options(ttl=timedelta(days=400))), config("long names"), {"n": 0})
    put(longer, config("long names", checkpoint_ns=LONG_ID, user=LONG_ID), {"n": 1})

    both = DynamoDBSaver(**world.options(serde=CIPHER, payloads=PayloadOptions(offload_threshold=1)))
    first = put(both, config("sealed"), {"n": 1}, checkpoint_id="c1")
    put(both, first, {"n": 2}, checkpoint_id="c2")
    put(both, config("sealed"), {"n": "again"}, checkpoint_id="c1")

    entries = [_TranscriptEntry(seq, f"m{seq}", seq) for seq in (1, 2)]
    parent = put(saver, config("carried"), {"log": _TranscriptWrite("x", 0, 2, entries)})
    saver.put(parent, empty_checkpoint() | {"channel_values": {"log": _TranscriptRef("x", 1)}}, {}, {})

    graphs.chat().compile(checkpointer=saver).invoke({"messages": MESSAGES[:1]}, config("imported"))
    adapters, file = (
        (DynamoDBStore(**world.options()), DynamoDBChatMessageHistory(**world.options())),
        io.StringIO(),
    )
    export_table(file, *adapters, kinds=["threads"], thread_ids=["imported"])
    saver.delete_thread("imported")
    assert import_table(io.StringIO(file.getvalue()), *adapters).ok

    world.interfere = lambda request, deliver: (
        aws_error(request, "AccessDeniedException") if request.operation == "UpdateItem" else deliver()
    )
    code_of(saver.copy_thread, "replaced", "unfinished copy")
    world.interfere = None


def write(world):
    offloading = world.options(payloads=PayloadOptions(offload_threshold=1))
    saver = DynamoDBSaver(**world.options(ttl=DECADES, owner_key="user", indexes=IndexOptions(shards=9)))
    PAUSED.compile(checkpointer=saver).invoke({"log": ["q"]}, config("paused", user="u1", run_id="r1"))
    for turn in "ab":
        DELTA.compile(checkpointer=saver).invoke({"log": [turn]}, config("pruned"))
    saver.prune(["pruned"])
    chat = graphs.chat().compile(checkpointer=saver)
    chat.invoke({"messages": [HumanMessage("q", id="1")]}, config("transcript"))
    chat.update_state(config("transcript"), {"messages": [AIMessage("edited", id="ai-1")]})
    first = put(saver, config("replaced"), {"n": 1}, checkpoint_id="c1")
    put(saver, put(saver, first, {"n": 2}, checkpoint_id="c2"), {"n": 3}, checkpoint_id="c3")
    put(saver, first, {"n": "again"}, checkpoint_id="c2")
    put(saver, put(saver, config("large"), {"text": LARGE}), {"text": LARGE[900_000:]})
    put(saver, config("deleted"), {"n": 1})
    saver.delete_thread("deleted")
    saver.copy_thread("replaced", "copy")
    for thread, options in {
        LONG_ID: offloading,
        "encrypted": world.options(serde=CIPHER),
        "uncompressed": world.options(payloads=PayloadOptions(compression_level=None)),
    }.items():
        other = DynamoDBSaver(**options)
        other.put_writes(put(other, config(thread), {"n": thread}), [("a", b"\0")], LONG_ID, "path")
    write_rare_threads(world, saver)

    backend = DynamoDBVectorBackend()
    store = DynamoDBStore(**world.options(index=INDEX, embedding_model="letters", vector_backend=backend))
    store.put(("users", "u1"), "likes", {"text": "aab", "n": 1.5}, ttl=DECADES.total_seconds() / 60)
    store.put(("users", "u1"), "deleted", {"text": "b"})
    store.delete(("users", "u1"), "deleted")
    store.put(("several",), "k", {"texts": ["a", "b"]}, index=["texts[*]"])
    store.put(DEEP, LONG_ID, {"text": "unindexed"}, index=False)
    DynamoDBStore(**offloading, index=INDEX, embedding_model="letters").put(
        ("users", "u2"), "k", {"text": "b"}
    )

    history = DynamoDBChatMessageHistory(**world.options(ttl=DECADES))
    history.add_messages("session", MESSAGES[:2], owner="u1")
    DynamoDBChatMessageHistory(**offloading).add_message("session", MESSAGES[2])
    DynamoDBChatMessageHistory(**world.options(serde=OWN_CLASSES)).add_message(LONG_ID, Aside("psst"))
    history.add_message("cleared", MESSAGES[0])
    history.clear("cleared")

    # The rest exist only while their owners run, so the rows are taken in the middle of a job, under a lock.
    taken = {}

    def take(_):
        if not any(item["SK"]["S"].startswith("pass#") for item in taken.get("rows", ())):
            taken["rows"] = world.dynamodb.scan(TableName=world.table)["Items"]
        world.clock.advance(31)

    brief = JobOptions(page_size=1, time_limit=timedelta(minutes=1))
    sweep_orphans(**world.options(), dry_run=True, options=brief, progress=lambda _: world.clock.advance(60))
    with saver.lock("locked", lease=DECADES):
        sweep_orphans(**world.options(), options=JobOptions(page_size=20), progress=take)
    objects = {
        key: world.s3.get_object(Bucket=world.bucket, Key=key)["Body"].read() for key in world.objects()
    }
    return {"time": world.clock.time(), **taken, "objects": objects}


def main():
    os.environ.update(emulator.dummy_credentials())
    place = World(Backend(in_process=True), TABLE)
    create_table(TABLE, connection=place.connection)
    place.s3.create_bucket(Bucket=TABLE)
    with Path(__file__).with_name(f"format-{FORMAT}.json").open("x") as fixture:
        json.dump(write(place), fixture, indent=1, default=lambda data: base64.b64encode(data).decode())
