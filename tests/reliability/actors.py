"""A process's adapters, and the public calls that it can make, each of which records what it was promised."""

import contextlib
import math
import random
from dataclasses import replace
from datetime import timedelta

from greenlet import getcurrent
from langchain_core.messages import HumanMessage
from langgraph.store.base import PutOp
from langgraph.types import Command

from langgraph_dynamodb import (
    DynamoDBChatMessageHistory,
    DynamoDBSaver,
    DynamoDBStore,
    JobOptions,
    PayloadOptions,
    RetryPolicy,
    backfill_indexes,
    reconcile_vectors,
    sweep_orphans,
)
from langgraph_dynamodb.aws.retry import Requester
from tests.reliability.agents import agent, is_whole, noise, replying, saying
from tests.reliability.promises import Owed
from tests.reliability.simulation import Process
from tests.support.graphs import config

PAYLOADS = PayloadOptions(offload_threshold=1000)
RUNS = ("turn", "locked_turn", "pause", "resume", "fork", "edit", "put_again")
NAMESPACE = ("memories",)
INDEX = {
    "dims": 2,
    "fields": ["word"],
    "embed": lambda texts: [[1, random.Random(t).random()] for t in texts],
}


def options(process):
    return {"table": "agents", "bucket": "payloads", "payloads": PAYLOADS, "connection": process}


class Vectors:
    """A vector backend whose calls are requests like any other."""

    scores = "distance"

    def __init__(self, process):
        self._requester = Requester(process, RetryPolicy())

    def _send(self, operation, **params):
        return self._requester.send("vectors", operation, params)

    def upsert(self, entries):
        self._send("PutVectors", ids=[entry.id for entry in entries])

    def delete(self, ids):
        self._send("DeleteVectors", ids=ids)

    def query(self, vector, prefix, limit):
        return []

    def existing(self, ids):
        return set(ids) & set(self._send("ListVectors")["ids"])

    def list_ids(self, cursor, segment):
        return self._send("ListVectors")["ids"], None


class WatchedSaver(DynamoDBSaver):
    """Tells the model of every write that LangGraph makes, and has it check every read."""

    model = None

    def _context(self, config):
        model = self.model
        return model, model.op_of[getcurrent().call], model.threads[config["configurable"]["thread_id"]]

    def put(self, config, checkpoint, metadata, new_versions):
        model, op, thread = self._context(config)
        place, at = (config["configurable"]["checkpoint_ns"], checkpoint["id"]), model.now
        model.checkpoints.sent(place, checkpoint, config["configurable"].get("run_id"))
        thread.sent(place)
        stored = super().put(config, checkpoint, metadata, new_versions)
        parent = config["configurable"].get("checkpoint_id") or ""
        assert op.kind == "put_again" or checkpoint["id"] > parent, "a turn is lost behind its parent"
        if not op.call.process.dead:
            thread.acknowledged(place, Owed(op, model.tick(), at + op.ttl), at)
        return stored

    def put_writes(self, config, writes, task_id, task_path=""):
        model, op, thread = self._context(config)
        model.checkpoints.sent_writes(config, task_id, writes)
        super().put_writes(config, writes, task_id, task_path)
        if not op.call.process.dead:
            thread.acknowledged_writes(config, task_id, writes, op, model.tick())

    def get_tuple(self, config):
        model, _, thread = self._context(config)
        started = model.tick()
        found = super().get_tuple(config)
        thread.check_read(config, found, model.now, started)
        return found


class Actor:
    """One process. Each public method is a kind of call, which takes its `Op` and a number to vary it by."""

    def __init__(self, model, ttl=math.inf):
        self.model = model
        self.process = Process(model.simulation)
        self.ttl = ttl
        self._options = options(self.process)
        lifetime = None if ttl == math.inf else timedelta(seconds=ttl)
        self._saver = WatchedSaver(**self._options, ttl=lifetime, owner_key="user")
        self._saver.model = model
        self._graph = agent(model.shape, self._saver)
        self._history = DynamoDBChatMessageHistory(**self._options, ttl=lifetime)
        self._store = DynamoDBStore(
            **self._options,
            index=INDEX,
            embedding_model="model",
            vector_backend=Vectors(self.process),
            ttl={"default_ttl": lifetime and ttl / 60},
        )

    def _invoke(self, op, variant, given=None, **configurable):
        word = f"w{op.start}"
        given = given or saying(self.model.shape, word) | {"attachment": noise(word) if variant & 1 else ""}
        where = config(op.subject, run_id=word, user="ada", **configurable)
        state = self._graph.invoke(
            given, where, durability=("sync", "async", "exit", "sync")[variant >> 1 & 3]
        )
        assert is_whole(state or {}), f"a run ended with a piece missing: {state}"

    def _some_checkpoint(self, op, variant):
        root = sorted(id_ for namespace, id_ in self.model.threads[op.subject].visible if not namespace)
        return {"checkpoint_ns": "", "checkpoint_id": root[-1 - variant % len(root)]} if root else {}

    def turn(self, op, variant):
        self._invoke(op, variant)

    def locked_turn(self, op, variant):
        with self._saver.lock(op.subject):
            self._invoke(op, variant)

    def pause(self, op, variant):
        self._invoke(op, variant, pause=True)

    def resume(self, op, variant):
        self._invoke(op, variant, Command(resume="yes"))

    def fork(self, op, variant):
        self._invoke(op, 0, **self._some_checkpoint(op, variant))

    def edit(self, op, variant):
        said = replying(self.model.shape, f"w{op.start}")
        self._graph.update_state(config(op.subject), said, as_node="answer")

    def put_again(self, op, variant):
        if found := self._saver.get_tuple(config(op.subject, **self._some_checkpoint(op, variant))):
            parent = found.parent_config or config(op.subject, checkpoint_ns="")
            self._saver.put(parent, found.checkpoint, found.metadata, {})

    def read(self, op, variant):
        if variant & 1:
            listed = list(self._saver.list(config(op.subject)))
            self.model.threads[op.subject].check_listing(listed, self.model.now, op.start)
        else:
            assert is_whole(values := self._graph.get_state(config(op.subject)).values), values

    def delete(self, op, variant):
        thread = self.model.threads[op.subject]
        words = thread.words()
        self._saver.delete_thread(op.subject)
        if not thread.since(op.start, "copy"):
            thread.erased_words |= words

    @contextlib.contextmanager
    def _removing(self, op, places):
        thread = self.model.threads[op.subject]
        yield
        # A put that is still in flight may be applied after the removal, and then it wins.
        if thread.since(op.start, *RUNS, "copy", "drop_run") in ([], [op]):
            thread.removed |= places

    def prune(self, op, variant):
        visible = self.model.threads[op.subject].visible
        older = {
            place for place in visible if any(other[0] == place[0] and other > place for other in visible)
        }
        with self._removing(op, older):
            self._saver.prune([op.subject])

    def drop_run(self, op, variant):
        runs, visible = self.model.checkpoints.runs, self.model.threads[op.subject].visible
        known = sorted({runs[place] for place in visible} - {None}) or ["none"]
        op.detail = [known[-1 - (variant >> 1) % len(known)]]
        scoped = {"thread_id": op.subject}
        if variant & 1:
            scoped = {}
            for name, thread in self.model.threads.items():
                thread.ops += [op] * (name != op.subject)
        with self._removing(op, {place for place in visible if runs[place] in op.detail}):
            self._saver.delete_for_runs(op.detail, **scoped)

    def copy(self, op, variant):
        model = self.model
        source_id = op.detail = next(name for name in model.threads if name != op.subject)
        source, target = model.threads[source_id], model.threads[op.subject]
        target.erased_words, target.removed = set(), set()
        try:
            self._saver.copy_thread(source_id, op.subject)
        finally:
            for place in source.greatest.items():
                target.sent(place)
        for place, owed in source.due(model.now, op.start).items():
            target.acknowledged(place, replace(owed, op=op, acknowledged=model.tick()), op.at)
            target.tasks[place] = [
                (op, 0, w) for by, at, w in source.tasks[place] if by is owed.op and at < op.start
            ]

    def put_item(self, op, variant):
        op.detail = word = f"w{op.start}"
        value = {"word": word, "attachment": noise(word) if variant & 1 else ""}
        if variant & 2:
            # Without a backend, a batch of small items goes into one transaction.
            store = DynamoDBStore(**self._options, index=INDEX, embedding_model="model")
            others = [PutOp(NAMESPACE, f"other {number}", {"word": word}) for number in range(7)]
            store.batch(
                [PutOp(NAMESPACE, op.subject, value, ttl=self._store.ttl_config["default_ttl"]), *others]
            )
        else:
            self._store.put(NAMESPACE, op.subject, value)

    def delete_item(self, op, variant):
        self._store.delete(NAMESPACE, op.subject)

    def get_item(self, op, variant):
        item = self._store.get(NAMESPACE, op.subject)
        self.model.items[op.subject].check(item and item.value["word"], self.model.now, op.start)

    def add(self, op, variant):
        op.detail = [f"w{op.start}", f"w{op.start}+"]
        messages = [HumanMessage(noise(word) if variant & 1 else word, id=word) for word in op.detail]
        self._history.add_messages(op.subject, messages)

    def clear(self, op, variant):
        self._history.clear(op.subject)

    def recount(self, op, variant):
        self._history.reconcile_message_count(op.subject)

    def get_messages(self, op, variant):
        words = [message.id for message in self._history.get_messages(op.subject)]
        self.model.sessions[op.subject].check(words, self.model.now, op.start)

    def _job(self, job, op, variant, **settings):
        report = job(**self._options, options=JobOptions(page_size=3 if variant & 1 else 1000), **settings)
        assert not report.counts.get("missing_objects"), report
        op.detail = report.counts

    def sweep(self, op, variant):
        self._job(sweep_orphans, op, variant, min_age=timedelta(hours=1))

    def backfill(self, op, variant):
        model = {"index": INDEX, "embedding_model": "another" if variant & 2 else "model"}
        self._job(backfill_indexes, op, variant, owner_key="user", shards=9, **model)

    def reconcile(self, op, variant):
        self._job(reconcile_vectors, op, variant, vector_backend=Vectors(self.process))
