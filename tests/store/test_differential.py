"""Seeded random batches must get `InMemoryStore`'s answers, up to the documented differences."""

import asyncio
import random

import pytest
from langgraph.store.base import GetOp, ListNamespacesOp, MatchCondition, PutOp, SearchOp
from langgraph.store.memory import InMemoryStore

from langgraph_dynamodb import DynamoDBStore
from tests.store.fakes import MemoryBackend, index

LABELS = ["a", "ab", "a b", "a#", "$", "é"]
OPERATORS = ["$eq", "$ne", "$gt", "$gte", "$lt", "$lte"]
FIELDS = ["text", "notes[*]"]


def random_op(rng):
    def labels(least, most, among=LABELS):
        return tuple(rng.choices(among, range(len(among), 0, -1), k=rng.randint(least, most)))

    def text():
        return f"text {rng.random()}"

    number = rng.choice([-1, 0, 2.5, 9, 10])
    place = labels(1, 2) + labels(0, 1, ["a"]), rng.choice(["", "a", "#"])
    window = {"limit": rng.choice([0, 1, 3, 100]), "offset": rng.choice([0, 0, 2])}
    kind = rng.random()
    if kind < 0.4:
        value = {
            "n": number,
            "text": text(),
            "notes": [text(), text()],
            "in": {"n": number, "tags": [*labels(0, 1)]},
        }
        return PutOp(*place, value, index=rng.choice([None, None, ["notes[0]"]]))
    if kind < 0.5:
        return PutOp(*place, None)
    if kind < 0.6:
        return GetOp(*place)
    if kind < 0.85:
        compared = {rng.choice(OPERATORS): number}
        filters = [
            None,
            {"n": number},
            {"n": compared},
            {"in": {"n": compared}},
            {"in": {"tags": ["a"]}},
            {"x": None},
        ]
        return SearchOp(labels(0, 2), rng.choice(filters), query=rng.choice([None, text()]), **window)
    sides = rng.sample(["prefix", "suffix"], rng.randint(0, 2))
    conditions = tuple(MatchCondition(side, labels(1, 2, ["*", *LABELS])) for side in sides)
    return ListNamespacesOp(conditions, rng.choice([None, 1, 2]), **window)


def oracle(items):
    """`InMemoryStore` keeps emptied namespaces and old vectors, so it is rebuilt from the live items."""
    memory = InMemoryStore(index=index(fields=FIELDS))
    memory.batch(items[place] for place in sorted(items))
    return memory


def facts(item):
    return item and (item.namespace, item.key, item.value)


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(n, marks=pytest.mark.slow) for n in range(4, 24))]
)
def test_random_batches_match_the_in_memory_store(live_world, seed):
    rng, items = random.Random(seed), {}
    backend = MemoryBackend() if seed % 2 else None
    store = DynamoDBStore(**live_world.options(index=index(fields=FIELDS), vector_backend=backend))
    for _ in range(20):
        ops = [random_op(rng) for _ in range(rng.choice([1, 6, 6, 24]))]
        answers = asyncio.run(store.abatch(ops)) if seed % 4 >= 2 else store.batch(ops)
        for op, answer in zip(ops, answers, strict=True):
            if isinstance(op, PutOp):
                assert answer is None
                continue
            (expected,) = oracle(items).batch([op])
            if isinstance(op, GetOp):
                assert facts(answer) == facts(expected)
            elif isinstance(op, ListNamespacesOp):
                assert answer == expected
            else:
                scores = [item.score for item in expected]
                assert [item.score for item in answer] == pytest.approx(scores, abs=1e-3)
                if op.namespace_prefix and not op.query:
                    assert list(map(facts, answer)) == list(map(facts, expected))
                else:  # A Scan has its own order, and float16 may swap near ties.
                    (everything,) = oracle(items).batch([op._replace(limit=1000, offset=0)])
                    allowed = [(facts(item), pytest.approx(item.score, abs=1e-3)) for item in everything]
                    assert all((facts(item), item.score) in allowed for item in answer)
                    assert len(set(answer)) == len(answer)
        for op in ops:
            if isinstance(op, PutOp):
                items[op.namespace, op.key] = op
        items = {place: op for place, op in items.items() if op.value is not None}
