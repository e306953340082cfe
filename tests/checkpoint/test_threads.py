"""Thread lists, locks and encryption."""

import asyncio
import contextvars
from dataclasses import dataclass
from datetime import timedelta

import pytest
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from langgraph_dynamodb import (
    DynamoDBSaver,
    ErrorCode,
    IndexOptions,
    PayloadOptions,
    RetryPolicy,
    create_table,
)
from langgraph_dynamodb.aws import scope
from tests.support.graphs import PLAIN, ask, chat, config, line, plain_chat, put, say, values, view
from tests.support.world import MINUTE, aws_error, code_of

T = config()


def every_thread(saver, **options):
    page = saver.list_threads(limit=4, **options)
    found = page.items
    while page.cursor:
        page = saver.list_threads(limit=4, cursor=page.cursor, **options)
        found += page.items
    return [thread.thread_id for thread in found]


@pytest.mark.parametrize("indexed", [True, pytest.param(False, marks=pytest.mark.reshapes)])
def test_threads_list_newest_first_by_cursor_and_by_owner(world, new_saver, indexed):
    if not indexed:
        for name in ("gsi1", "gsi2"):
            world.dynamodb.update_table(
                TableName=world.table, GlobalSecondaryIndexUpdates=[{"Delete": {"IndexName": name}}]
            )
    saver = new_saver(owner_key="user_id")
    for number in [*range(10), 2]:
        put(saver, config(f"t{number}", user_id=number % 2), {})
    expected = [f"t{number}" for number in (2, 9, 8, 7, 6, 5, 4, 3, 1, 0)]
    assert every_thread(saver) == expected
    assert every_thread(saver, owner=0) == ["t2", "t8", "t6", "t4", "t0"]
    assert ("Scan" in world.operations()) != indexed
    create_table(world.table, connection=world.connection)
    world.operations()
    newest = asyncio.run(saver.alist_threads(owner=0)).items[0]
    assert world.operations() == ["Query"]
    assert (newest.thread_id, newest.owner, newest.expires_at) == ("t2", "0", None)
    assert newest.created_at < newest.updated_at


def test_reader_finds_threads_whatever_shard_count_wrote_them(new_saver):
    for number in range(12):
        put(new_saver(indexes=IndexOptions(shards=(2, 20, 12)[number % 3])), config(number), {})
    assert every_thread(new_saver(indexes=IndexOptions(shards=1))) == [str(n) for n in range(11, -1, -1)]


def test_second_caller_is_refused_or_waits_and_a_crashed_lease_lapses(world, saver, new_saver):
    crashed = saver.lock("t", lease=timedelta(seconds=3))
    crashed.__enter__()
    with pytest.raises(RuntimeError), new_saver().lock("other"):
        raise RuntimeError
    assert [row["PK"] for row in world.rows()] == ["CHKPT#t"]

    def enter(**options):
        with new_saver().lock("t", **options):
            return put(new_saver(), T, {"n": "second"})

    elsewhere = contextvars.Context()
    assert code_of(elsewhere.run, enter) is ErrorCode.CONFLICT
    assert code_of(elsewhere.run, enter, wait=timedelta(seconds=1)) is ErrorCode.CONFLICT
    second = elsewhere.run(enter, wait=timedelta(seconds=5))
    assert code_of(put, saver, second, {"n": "first"}) is ErrorCode.CONFLICT
    assert code_of(saver.put_writes, second, [("a", 1)], "task") is ErrorCode.CONFLICT
    assert code_of(saver.delete_thread, "t") is ErrorCode.CONFLICT
    crashed.__exit__(None, None, None)
    assert values(saver, T) == {"n": "second"}


def test_writing_extends_the_lease_and_deleting_spares_it(world, saver):
    with saver.lock("t", lease=timedelta(minutes=2)):
        parent = T
        for _ in range(4):
            world.clock.advance(1.5 * MINUTE)
            parent = put(saver, parent, {})
        saver.delete_thread("t")
        (lock,) = [row for row in world.rows() if "token" in row]
        assert lock["until"] / 1e6 > world.clock.time()


def test_lock_lasts_until_the_deadline_and_is_released_after_it(world, saver):
    with scope.within(20), saver.lock("t"):
        assert 20 < world.rows()[0]["until"] / 1e6 - world.clock.time() < 23
    with scope.within(20), saver.lock("t"), scope.within(0):
        assert code_of(put, saver, T, {}) is ErrorCode.ABORTED
    assert world.rows() == []


def test_waiter_takes_the_holders_transactions_for_a_held_lock_and_then_only_reads(world, saver, new_saver):
    def conflict(request, deliver):
        return (
            aws_error(request, "TransactionConflictException")
            if request.operation == "PutItem"
            else deliver()
        )

    with saver.lock("t", lease=timedelta(seconds=30)):
        world.interfere = conflict
        world.operations()
        assert code_of(new_saver().lock("t", wait=timedelta(seconds=20)).__enter__) is ErrorCode.CONFLICT
        assert set(world.operations()[RetryPolicy().attempts :]) == {"GetItem"}
        world.interfere = None


def test_failure_to_release_does_not_fail_the_finished_turn(world, saver, caplog):
    with saver.lock("t"):
        world.interfere = lambda request, _: aws_error(request, "InternalServerError", 500)
    assert "lapses with its lease" in caplog.text


def test_lock_in_a_generator_survives_changing_contexts_and_keeps_others_out(world, saver):
    def locked():
        with saver.lock("t"):
            yield put(saver, T, {})

    first = locked()
    next(first)
    assert code_of(next, locked()) is ErrorCode.CONFLICT
    assert contextvars.copy_context().run(list, first) == []
    assert len(list(locked())) == 1 and not any("token" in row for row in world.rows())


@pytest.mark.parametrize("durability", ["async", "exit"])
def test_stream_left_early_still_stores_its_turn_after_the_lock(saver, durability):
    graph = line(PLAIN, say("a"), ask).compile(checkpointer=saver)

    async def turn():
        stream = graph.astream({"log": []}, T, durability=durability)
        async with saver.alock("t"):
            await anext(stream)
            finish = contextvars.copy_context()
        await asyncio.create_task(stream.aclose(), context=finish)

    oracle = line(PLAIN, say("a"), ask).compile(checkpointer=InMemorySaver())
    asyncio.run(turn())
    graph, ours = oracle, view(graph.get_state(T))
    asyncio.run(turn())
    assert ours == view(oracle.get_state(T)) and ours[0] == {"log": ["a0"]}


def test_lock_keeps_every_turn_of_concurrent_callers(live_world):
    async def turn(number):
        saver = DynamoDBSaver(**live_world.options())
        async with saver.alock("t", wait=timedelta(minutes=1)):
            await line(PLAIN, say("a")).compile(checkpointer=saver).ainvoke({"log": [number]}, T)

    async def double_clicks():
        await asyncio.gather(*map(turn, range(4)))

    asyncio.run(double_clicks())
    assert sorted(values(DynamoDBSaver(**live_world.options()), T)["log"][::2]) == [0, 1, 2, 3]


def encrypted(key=b"k" * 32, **options):
    return EncryptedSerializer.from_pycryptodome_aes(key=key, **options)


@pytest.mark.parametrize("builder", [plain_chat(), chat()])
def test_encrypted_thread_is_unreadable_without_its_key(world, new_saver, builder):
    # Uncompressed, so that only the cipher can be what hides the text.
    payloads = PayloadOptions(compression_level=None, offload_threshold=300)
    graph = builder.compile(checkpointer=new_saver(serde=encrypted(), payloads=payloads))
    graph.invoke({"messages": [HumanMessage("swordfish " * 20, id="1")]}, config(note="swordfish"))
    objects = [world.s3.get_object(Bucket=world.bucket, Key=key)["Body"].read() for key in world.objects()]
    assert objects and "swordfish" not in repr(world.rows()) + repr(objects)
    state = builder.compile(checkpointer=new_saver(serde=encrypted())).get_state(T)
    assert "swordfish" in state.values["messages"][0].content
    for serde in (None, encrypted(b"x" * 32)):
        assert code_of(new_saver(serde=serde).get_tuple, T) is ErrorCode.ACCESS_DENIED


def test_encryption_keeps_the_delta_savings(world, new_saver):
    saver, text = new_saver(serde=encrypted()), " ".join(map(str, range(20_000)))
    put(saver, put(saver, T, {"text": text}), {"text": text + "!"})
    keyframe, delta = (len(row["f"]) for row in world.rows() if "f" in row)
    assert delta < 300 < keyframe


@dataclass
class Note:
    text: str


@pytest.mark.parametrize("wrap", [lambda serde: serde, lambda serde: encrypted(serde=serde)])
def test_deserialization_allowlist_applies_to_each_clone(new_saver, wrap):
    strict = new_saver(serde=wrap(JsonPlusSerializer(allowed_msgpack_modules=None)))
    put(strict, T, {"note": Note("hi")})
    assert values(strict.with_allowlist([(__name__, "Note")]), T) == {"note": Note("hi")}
    assert values(strict, T) == {"note": {"text": "hi"}}
