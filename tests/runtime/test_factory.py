import asyncio
from datetime import timedelta

import pytest
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

from langgraph_dynamodb import DynamoDBFactory, DynamoDBSaver, ErrorCode, PayloadOptions, RetryPolicy
from tests.history.helpers import failing, said, texts
from tests.support.world import DAY

THREAD = {"configurable": {"thread_id": "same"}}


def fill(factory, graph_on):
    """One id as a thread, a session and a namespace. Returns a function that says which still exist."""
    saver, store, history = factory.saver(), factory.store(), factory.history()
    graph_on(saver).invoke({"messages": [("user", "private")]}, THREAD)
    store.put(("same",), "same", {"note": "private"})
    history.add_messages("same", said("private"))
    return lambda: [
        bool(x) for x in (saver.get_tuple(THREAD), store.get(("same",), "same"), texts(history, "same"))
    ]


def test_with_no_arguments_it_follows_the_environment_and_sends_nothing(monkeypatch):
    with failing(ErrorCode.VALIDATION, "LANGGRAPH_DYNAMODB_TABLE"):
        DynamoDBFactory()
    monkeypatch.setenv("LANGGRAPH_DYNAMODB_TABLE", "agents")
    monkeypatch.setenv("LANGGRAPH_DYNAMODB_BUCKET", "payloads")
    with DynamoDBFactory() as factory:
        for adapter in (factory.saver(), factory.store(), factory.history()):
            storage = adapter.storage
            assert (storage.table.name, storage.objects.bucket.name) == ("agents", "payloads")
            assert storage.connection is factory.connection


def test_an_adapter_overrides_a_default(world):
    factory = DynamoDBFactory(**world.options(retry=RetryPolicy(2), ttl=timedelta(days=1)))
    assert factory.store().storage.requester.policy.attempts == 2
    assert factory.saver(retry=RetryPolicy(3), table="other").storage.table.name == "other"
    factory.history(ttl=None).add_messages("s", said("a"))
    assert factory.history().list_sessions().items[0].expires_at is None


@pytest.mark.parametrize("bad", [{"ttl": 5}, {"serde": 5}, {"retry": 5}])
def test_a_bad_default_is_refused_at_once(bad):
    with failing(ErrorCode.VALIDATION, next(iter(bad))):
        DynamoDBFactory("table", **bad)


def test_one_id_names_three_separate_things(world, graph_on):
    factory = DynamoDBFactory(**world.options())
    existing = fill(factory, graph_on)
    factory.history().clear("same")
    assert existing() == [True, True, False]
    factory.history().add_messages("same", said("again"))
    factory.saver().delete_thread("same")
    assert existing() == [False, True, True]
    factory.store().delete(("same",), "same")
    assert existing() == [False, False, True]


def test_serde_covers_all_three_and_ttl_spares_long_term_memory(world, graph_on):
    serde, plain = (
        EncryptedSerializer.from_pycryptodome_aes(key=b"k" * 16),
        PayloadOptions(compression_level=None),
    )
    existing = fill(
        DynamoDBFactory(**world.options(serde=serde, payloads=plain, ttl=timedelta(days=1))), graph_on
    )
    assert existing() == [True, True, True]
    assert "private" not in repr(world.rows())
    world.clock.advance(2 * DAY)
    assert existing() == [False, True, False]


def test_only_the_factory_closes_its_clients_and_nobody_an_injected_one(world, monkeypatch):
    closed = []
    with DynamoDBFactory("table") as factory:
        monkeypatch.setattr(factory.connection.client("dynamodb"), "close", lambda: closed.append("own"))
        factory.history().close()
        assert closed == []
    monkeypatch.setattr(world.clients["dynamodb_client"], "close", lambda: closed.append("injected"))
    DynamoDBFactory(**world.options()).close()
    world.connection.close()
    assert closed == ["own"]


def test_async_with_closes_an_adapters_own_client(monkeypatch):
    closed = []

    async def use():
        async with DynamoDBSaver("table") as saver:
            monkeypatch.setattr(
                saver.storage.connection.client("dynamodb"), "close", lambda: closed.append(1)
            )

    asyncio.run(use())
    assert closed == [1]
