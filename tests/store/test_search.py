import asyncio
import math
import subprocess
import sys

import pytest
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.store.base import PutOp, SearchOp

from langgraph_dynamodb import DynamoDBLangGraphError, ErrorCode, PayloadOptions
from langgraph_dynamodb.store.filters import compile_filter
from langgraph_dynamodb.store.layout import item_key
from tests.store.fakes import DIMS, Model, index, keys_of, noise
from tests.support.emulator import ROOT

NS = ("users", "1")


def fill(store, count, namespace=NS):
    store.batch([PutOp(namespace, f"{n:03}", {"n": n, "text": str(n)}) for n in range(count)])


def plant(store, world, count, namespace=NS):
    """`fill` without vectors, by plain puts of rows: moto is slow at update expressions."""
    fill(store, 1, namespace)
    row, codec = world.storage().get(item_key(namespace, "000")), store.storage.codec(store.serde)
    for n in range(1, count):
        world.put_row(row | item_key(namespace, f"{n:03}").row() | {"value": codec.encode({"n": n}, "value")})


def test_a_prefix_is_one_query_and_matches_whole_labels(store, world):
    for namespace in [("user", "1"), ("user", "12"), ("user", "1", "x"), ("user",), ("users", "1")]:
        store.put(namespace, "1", {})
    world.operations()
    assert [item.namespace for item in store.search(("user", "1"))] == [("user", "1"), ("user", "1", "x")]
    assert world.operations() == ["Query"]


@pytest.mark.parametrize(
    ("value", "condition", "passes"),
    [
        (10, {"$gt": 9}, True),
        (10**30 + 1, {"$gt": 10**30}, True),
        (10, {"$gte": 10.0, "$lt": 11, "$lte": 10, "$ne": 9, "$eq": 10}, True),
        ("10", {"$gt": 9}, False),
        (10, {"$lt": "99"}, False),
        ("10", 10, False),
        ("2026-02-01", {"$gt": "2026-01-31"}, True),
        (None, {"$lt": 1}, False),
        ({"a": {"b": 2, "c": 3}}, {"a": {"b": {"$gt": 1}}}, True),
        ("text", {"a": 1}, False),
        ([1, {"a": 1, "b": 2}], [1, {"a": 1}], True),
        ([1, 2], [1], False),
    ],
)
def test_filters(value, condition, passes):
    assert compile_filter({"field": condition})({"field": value}) is passes


def test_reading_stops_once_the_page_is_full(store, world):
    plant(store, world, 120)
    world.operations()
    assert keys_of(store.search(NS, limit=2, offset=1)) == ["001", "002"]
    assert keys_of(store.search(NS, filter={"n": {"$gt": 9}}, limit=2, offset=1)) == ["011", "012"]
    assert store.search(NS, limit=0) == []
    assert [request.params["Limit"] for request in world.requests] == [3, 100]
    assert keys_of(store.search(NS, filter={"n": 119}, limit=10**30)) == ["119"]


def test_the_row_cap_raises_only_when_it_would_be_passed(make):
    store = make(max_rows=5, index=index())
    fill(store, 5)
    assert len(store.search(NS, query="0")) == len(store.search(NS)) == 5
    store.put((*NS, "more"), "k", {})
    assert len(store.search(NS, limit=5)) == 5
    for options in [{}, {"query": "0", "limit": 1}, {"filter": {"n": -1}}, {"offset": 7}]:
        with pytest.raises(DynamoDBLangGraphError, match="raise max_rows") as raised:
            store.search(NS, **options)
        assert raised.value.code is ErrorCode.TRUNCATED_RESULT


def test_listing_skips_the_bulk_of_large_namespaces(make, world):
    store = make(max_rows=115)
    for namespace in [("a", "x"), ("a", "y", "deep")]:
        plant(store, world, 70, namespace)
    store.put(("a", "z"), "k", {})
    assert store.list_namespaces(prefix=("a",)) == [("a", "x"), ("a", "y", "deep"), ("a", "z")]
    assert store.list_namespaces(prefix=("a",), max_depth=2) == [("a", "x"), ("a", "y"), ("a", "z")]
    assert store.list_namespaces(prefix=("a",), suffix=("deep",), max_depth=1) == [("a",)]
    assert store.list_namespaces(suffix=("z",)) == [("a", "z")]
    with pytest.raises(DynamoDBLangGraphError, match="longer prefix"):
        make(max_rows=20).list_namespaces()


def test_an_item_ranks_by_its_best_text_and_unindexed_items_come_last(make, world):
    model = Model()
    store = make(index=index(model, ["notes[*].text"]))
    store.batch(
        [
            PutOp(NS, "both", {"notes": [{"text": "170"}, {"text": "20"}, {"text": ""}]}),
            PutOp(NS, "far", {"notes": [{"text": "170"}]}),
            PutOp(NS, "own", {"title": "10", "notes": [{"text": "0"}]}, index=["title"]),
            PutOp(NS, "off", {"notes": [{"text": "0"}]}, index=False),
            PutOp(NS, "bare", {}),
        ]
    )
    assert model.calls == [["170", "20", "10"]]
    found = store.search(NS, query="0")
    assert keys_of(found) == ["own", "both", "far", "bare", "off"]
    cosines = [math.cos(math.radians(degrees)) for degrees in (10, 20, 170)]
    assert [item.score for item in found] == pytest.approx([*cosines, None, None], abs=1e-3)
    assert [store.search(NS, query="0", limit=1, offset=n)[0].key for n in range(5)] == keys_of(found)


def test_ranking_spans_pages_with_values_and_vectors_in_s3(make, world, monkeypatch):
    store = make(index=index(), payloads=PayloadOptions(offload_threshold=1))
    fill(store, 24)
    page = store.storage.table.page
    monkeypatch.setattr(
        store.storage.table, "page", lambda *args, **options: page(*args, **options | {"limit": 10})
    )
    assert keys_of(store.search(NS, query="90", filter={"n": {"$ne": 22}}, limit=2, offset=1)) == [
        "021",
        "020",
    ]
    assert keys_of(store.search(NS, query="0", limit=2)) == ["000", "001"]
    store.put(NS, "000", {"text": noise(10)}, index=False)
    assert len(world.objects()) == 47


def test_without_an_index_a_query_is_unranked_and_a_put_drops_old_vectors(make, store):
    indexed = make(index=index())
    fill(indexed, 2)
    assert [item.score for item in store.search(NS, query="1")] == [None, None]
    store.put(NS, "000", {"text": "0"})
    assert [(item.key, item.score is None) for item in indexed.search(NS, query="0")] == [
        ("001", False),
        ("000", True),
    ]
    assert (store.embeddings, store.vector_backend) == (None, None)


def test_a_put_with_1024_dimensions_is_one_request_of_three_units(make, world):
    make(index=index(Model("amazon.titan-embed-text-v2:0", 1024))).put(NS, "k", {"text": noise(400)})
    assert world.operations() == ["UpdateItem"]
    (row,) = world.rows()
    assert sum(len(name) + len(v if isinstance(v, bytes) else str(v)) for name, v in row.items()) <= 3 * 1024


@pytest.mark.parametrize(
    ("output", "named"),
    [
        ([[1.0]], "dims"),
        ([[math.nan] * DIMS], "NaN"),
        ([[math.inf] * DIMS], "NaN"),
        ([["a"] * DIMS], "numbers"),
    ],
)
def test_a_bad_vector_is_refused_before_anything_is_sent(make, world, output, named):
    store = make(index={"dims": DIMS, "embed": lambda texts: output})
    for call in (lambda: store.put(NS, "k", {}), lambda: store.search(NS, query="q")):
        with pytest.raises(ValueError, match=named):
            call()
    with pytest.raises(ValueError, match="one vector for each"):
        store.batch([PutOp(NS, "a", {"n": 1}), PutOp(NS, "b", {"n": 2})])
    assert world.operations() == []


def test_what_cannot_be_embedded_or_read_back_is_refused(make):
    with pytest.raises(ValueError, match="not JSON"):
        make(index=index(fields=["$"]), serde=JsonPlusSerializer()).put(NS, "k", {"tags": {1}})
    with pytest.raises(ValueError, match="max_bytes"):
        make(index=index(Model(dims=64)), payloads=PayloadOptions(max_bytes=100)).put(NS, "k", {"text": "0"})


def test_huge_tiny_and_zero_vectors_rank_by_direction(make):
    vectors = {"huge": [1e30, 1e29], "tiny": [1e-30, 1e-30], "zero": [0, 0], "q": [1, 0]}
    store = make(index={"dims": 2, "embed": lambda texts: [vectors[t] for t in texts], "fields": ["text"]})
    store.batch([PutOp(NS, name, {"text": name}) for name in ("zero", "tiny", "huge")])
    assert [item.score for item in store.search(NS, query="q")] == pytest.approx([0.995, 0.707, 0], abs=1e-3)


@pytest.mark.parametrize("other", [Model("newer"), Model(dims=4)])
def test_another_models_vectors_are_never_ranked(make, other):
    fill(make(index=index()), 1)
    with pytest.raises(DynamoDBLangGraphError, match="'circle'") as raised:
        make(index=index(other)).search(NS, query="0")
    assert raised.value.code is ErrorCode.CONFLICT
    assert make(index=index(Model("renamed")), embedding_model="circle").search(NS, query="0")


def test_lambdas_that_call_different_models_are_told_apart(make):
    one, other = Model().embed_documents, Model().embed_documents
    fill(make(index={"dims": DIMS, "embed": lambda texts: one(texts)}), 1)
    assert make(index={"dims": DIMS, "embed": lambda given: one(given)}).search(NS, query="0")
    with pytest.raises(DynamoDBLangGraphError, match="lambda"):
        make(index={"dims": DIMS, "embed": lambda texts: other(texts)}).search(NS, query="0")


@pytest.mark.parametrize("damage", [lambda row: {"vec": row["vec"][:-1] + b"\1"}, lambda row: {"dims": 3}])
def test_damaged_vectors_are_never_ranked(make, world, damage):
    fill(make(index=index()), 1)
    (row,) = world.rows()
    world.put_row(row := row | damage(row))
    with pytest.raises(DynamoDBLangGraphError, match="damaged"):
        make(index=index(Model(dims=row["dims"]))).search(NS, query="0")


def test_an_async_function_embeds_on_the_callers_loop(make):
    loops = []

    async def embed(texts):
        loops.append(asyncio.get_running_loop())
        return Model().embed_documents(texts)

    async def use(store):
        await store.abatch([PutOp(NS, text, {"text": text}) for text in ("10", "80")])
        found = await store.abatch([SearchOp(NS, query=query, limit=1) for query in ("0", "90", "0")])
        assert loops == [asyncio.get_running_loop()] * 3
        return [keys_of(page) for page in found]

    assert asyncio.run(use(make(index=index() | {"embed": embed}))) == [["10"], ["80"], ["10"]]


def test_the_jobs_modules_need_no_langgraph_and_the_store_no_numpy():
    program = """
import sys
from langgraph_dynamodb import DynamoDBVectorBackend, PgVectorBackend, S3VectorsBackend
import langgraph_dynamodb.store.reconcile
assert not {"langgraph", "langchain_core", "numpy", "psycopg"} & set(sys.modules)
from langgraph_dynamodb import DynamoDBStore
assert "numpy" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], cwd=ROOT / "layer", check=True)
