"""Each limit of docs/limits.md admits what is at it, and refuses what is past it without a request."""

from datetime import timedelta

import pytest
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.serde.types import _TranscriptWrite

from langgraph_dynamodb import DynamoDBFactory, ErrorCode, PayloadOptions
from tests.support.graphs import config, put
from tests.support.world import code_of

SMALL = PayloadOptions(max_bytes=10_000)


def nested(depth):
    return {"a": nested(depth - 1)} if depth else 1


def transcripts(count):
    return {str(number): _TranscriptWrite(str(number), 0, 0) for number in range(count)}


def put_writes(factory, count):
    factory.saver(payloads=SMALL).put_writes(config(checkpoint_id="c"), [("a", None)] * count, "task")


LIMITS = {
    "state": (lambda f, n: put(f.saver(payloads=SMALL), config(), {"a": "x" * n}), 9000, 10_000),
    "writes of a task": (put_writes, 500, 1000),
    "value": (lambda f, n: f.store(payloads=SMALL).put(("a",), "k", {"a": "x" * n}), 9000, 10_000),
    "batch": (lambda f, n: f.history(payloads=SMALL).add_message("s", HumanMessage("x" * n)), 9000, 10_000),
    "nesting of JSON": (lambda f, n: f.store().put(("a",), "k", nested(n)), 200, 201),
    "nesting of state": (lambda f, n: put(f.saver(), config(), nested(n)), 240, 260),
    "thread id": (lambda f, n: put(f.saver(), config("x" * n), {}), 8192, 8193),
    "session id": (lambda f, n: f.history().add_message("x" * n, HumanMessage("")), 8192, 8193),
    "label": (lambda f, n: f.store().put(("x" * n,) * 9, "x" * n, {}), 8192, 8193),
    "checkpoint id": (lambda f, n: put(f.saver(), config(), {}, checkpoint_id="x" * n), 160, 161),
    "transcripts": (lambda f, n: put(f.saver(), config(), transcripts(n)), 98, 99),
    "page": (lambda f, n: f.saver().list_threads(limit=n), 1000, 1001),
    "ttl": (lambda f, n: put(f.saver(ttl=timedelta(days=n)), config(), {}), 36_500, 36_501),
}


@pytest.mark.parametrize("limit", LIMITS)
def test_limit(world, limit):
    call, within, past = LIMITS[limit]
    factory = DynamoDBFactory(**world.options())
    assert code_of(call, factory, past) is ErrorCode.VALIDATION
    assert world.operations() == []
    call(factory, within)
    assert world.operations() != []
