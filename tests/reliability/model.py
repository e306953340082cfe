"""Actors, a schedule of their requests, and after every change an audit by a new process."""

import itertools
import math
import random
from datetime import timedelta

from langgraph.store.base import PutOp

from langgraph_dynamodb import (
    DynamoDBChatMessageHistory,
    DynamoDBLangGraphError,
    DynamoDBSaver,
    DynamoDBStore,
    ErrorCode,
    reconcile_vectors,
    sweep_orphans,
)
from langgraph_dynamodb.aws.items import Key
from langgraph_dynamodb.checkpoint.order import LONGEST_WAIT
from langgraph_dynamodb.storage.objects import pointers
from tests.reliability.actors import NAMESPACE, RUNS, Actor, Vectors, options
from tests.reliability.agents import agent, is_whole
from tests.reliability.promises import Checkpoints, ItemPromises, Op, SessionPromises, ThreadPromises
from tests.reliability.simulation import Killed, Process, Simulation
from tests.support.graphs import config
from tests.support.world import DAY, HOUR

SUBJECTS = ("a", "b")
THREAD_CALLS = (*RUNS, "read", "delete", "prune", "drop_run", "copy")
ITEM_CALLS = ("put_item", "delete_item", "get_item")
SESSION_CALLS = ("add", "clear", "recount", "get_messages")
JOBS = ("sweep", "backfill", "reconcile")
ACTORS = 3
# No fault and no schedule damages data, so nothing may ever say that it is damaged.
_NEVER = {ErrorCode.CORRUPT_PAYLOAD, ErrorCode.UNSUPPORTED_FORMAT, ErrorCode.UNEXPECTED, ErrorCode.VALIDATION}


class Model:
    """Its public methods are the moves of a schedule. Use it in a `with` block."""

    def __init__(self, shape="plain", ttl=math.inf):
        self.simulation = Simulation()
        self.aws = self.simulation.aws
        self.shape = shape
        self.tick = itertools.count(1).__next__
        self.checkpoints = Checkpoints()
        self.threads = {name: ThreadPromises(self.checkpoints) for name in SUBJECTS}
        self.items = {name: ItemPromises() for name in SUBJECTS}
        self.sessions = {name: SessionPromises() for name in SUBJECTS}
        self.actors = [Actor(self, ttl) for _ in range(ACTORS)]
        self.op_of = {}
        self._open = []
        self._audited = {}
        self._borrowed = set()
        self._skewed = False
        self._auditor = options(Process(self.simulation))

    def __enter__(self):
        self.simulation.__enter__()
        return self

    def __exit__(self, *_):
        self.simulation.close()

    @property
    def now(self):
        return self.simulation.now

    def begin(self, actor, kind, subject="a", variant=0):
        """Start a call, which stops at its first request."""
        who = self.actors[actor]
        op = Op(kind, subject, self.tick(), self.now, who.ttl)
        if kind in THREAD_CALLS:
            self.threads[subject].ops.append(op)
        elif kind in SESSION_CALLS:
            self.sessions[subject].ops.append(op)
        elif kind in ("put_item", "delete_item"):
            self.items[subject].ops.append(op)

        def work(call):
            op.call, self.op_of[call] = call, op
            getattr(who, kind)(op, variant)

        self._open.append(op)
        self.simulation.start(who.process, kind, work)
        self._after()
        return op

    def step(self, op, choice=0, fault=None, *, hold=False):
        """Decide one request of a call. With `hold`, its caller does not get the answer yet.

        A request that was frozen for longer than a signature lasts is refused.
        """
        if waiting := op.call.waiting:
            strand = waiting[choice % len(waiting)]
            self.simulation.deliver(strand, "fail" if self.simulation.is_stale(strand) else fault)
            if not hold:
                self.simulation.resume(strand)
            self._after()

    def stop_before(self, op, text, *, alone=True):
        """Step a call until it is about to send a write that holds `text`, and if `alone` nothing else."""
        while True:
            others = [n for n, strand in enumerate(op.call.waiting) if not strand.writes(text)]
            assert op.call.waiting, f"the call never wrote {text}"
            if not others or not (alone or len(others) == len(op.call.waiting)):
                return op
            self.step(op, others[0])

    def finish(self, op, choice=0):
        """Run a call to its end, with nothing in between."""
        while waiting := op.call.waiting:
            strand = waiting[choice % len(waiting)]
            self.simulation.deliver(strand, "fail" if self.simulation.is_stale(strand) else None)
            self.simulation.resume(strand)
        self._after()
        return op

    def finish_all(self):
        while flying := self.in_flight():
            self.finish(flying[0])

    def thaw(self, op):
        """The call was frozen just before it signed its requests, so they land however old they are.

        No client can prevent that. It must then repair what it did, so the audit waits for its end.
        """
        for strand in op.call.waiting:
            strand.sent_at = self.now
        return self.finish(op)

    def run(self, actor, kind, subject="a", variant=0):
        return self.finish(self.begin(actor, kind, subject, variant))

    def in_flight(self):
        return [op for op in self._open if op.call.waiting]

    def arrive(self, choice=0):
        if self.simulation.late:
            self.simulation.arrive(choice % len(self.simulation.late))
            self._after()

    def kill(self, actor, ttl=None):
        """Kill a process, and start another in its place."""
        dying = self.actors[actor]
        self.simulation.kill(dying.process)
        self.actors[actor] = Actor(self, ttl or dying.ttl)
        self._after()

    def advance(self, seconds):
        self.simulation.advance(seconds)
        if any(op.ttl < math.inf for op in self.op_of.values()):
            self._audited.clear()
        self._after()

    def restore(self):
        """The table is replaced by a restored copy, whose rows still name the original's objects."""
        self.aws.created, self._borrowed = self.now, set(self.aws.objects)
        for actor in range(ACTORS):
            self.kill(actor)

    def neglect(self):
        """Leave work for the jobs: an orphan, a stray vector, and threads without index keys or a row."""
        objects = DynamoDBStore(**self._auditor).storage.objects
        objects.upload(objects.new_path(Key("STORE#nobody", "#item")), b"orphan")
        self.aws.vectors.update(entry.replace("#", "#gone#", 1) for entry in set(self.aws.vectors))
        for row in self.aws.rows():
            if (row["PK"], row["SK"]) == ("CHKPT#a", "#T"):
                self.aws.put_row({name: value for name, value in row.items() if not name.startswith("gsi")})
            elif (row["PK"], row["SK"]) == ("CHKPT#b", "#T") and "g" not in row:
                self.aws.delete_row(row)

    def skew(self, actor, seconds):
        self.actors[actor].process.skew = seconds
        self._skewed |= abs(seconds) > LONGEST_WAIT

    def reap(self, share=1.0, seed=0):
        """DynamoDB's TTL deletes some of the rows that it may."""
        rng = random.Random(seed)
        for row in self.aws.rows():
            if row.get("ttl", math.inf) <= self.now and rng.random() < share:
                self.aws.delete_row(row)
        self._after()

    def _after(self):
        for op in [op for op in self._open if not op.call.strands]:
            op.ok = op.call.error is None and not op.call.process.dead
            self._judge(op, op.call.error)
            if op.ok or all(call is not op.call for call, _ in self.simulation.late):
                op.over = self.tick()
                self._open.remove(op)
        for kind, audit in ("CHKPT", self._audit_thread), ("HIST", self._audit_session):
            for name in SUBJECTS:
                if self._is_new(
                    f"{kind}#{name}", self.threads[name] if kind == "CHKPT" else self.sessions[name]
                ):
                    audit(name)
        for name in SUBJECTS:
            if self._is_new(f"STORE#{NAMESPACE[0]}", self.items[name]):
                item = DynamoDBStore(**self._auditor).get(NAMESPACE, name, refresh_ttl=False)
                self.items[name].check(item and item.value["word"], self.now)

    def _is_new(self, pk, promises):
        """Whether anything was stored, or acknowledged, since the last audit."""
        state = self.aws.changes[pk], sum(op.ok for op in promises.ops)
        before, self._audited[promises] = self._audited.get(promises), state
        return state != before and any(state)

    def _judge(self, op, error):
        """A call fails only with our own error, and only with a reason."""
        if error is None or isinstance(error, Killed):
            return
        if not isinstance(error, DynamoDBLangGraphError):
            raise error
        # A tuple that is put back after its transcript was removed really does point at nothing.
        dangling = op.kind == "put_again" and error.context.field == "transcript"
        if error.code in _NEVER and not dangling:
            raise error
        if (
            op.call.troubled
            or error.context.field == "lock"
            or (error.context.field == "clock" and self._skewed)
        ):
            return
        if op.kind == "copy" and error.code in (ErrorCode.CONFLICT, ErrorCode.CONTENTION):
            return
        if op.kind not in THREAD_CALLS or not self.threads[op.subject].since(op.start, "delete", "copy"):
            raise error

    def _audit_thread(self, name):
        saver = DynamoDBSaver(**self._auditor)
        listed = list(saver.list(config(name)))
        self.threads[name].check_instant(listed, self.now)
        root = [found for found in listed if not found.config["configurable"]["checkpoint_ns"]]
        newest = saver.get_tuple(config(name))
        assert (newest and newest.config) == (root[0].config if root else None)
        if self.shape not in ("plain", "nested"):
            graph = agent(self.shape, saver)
            for found in root:
                assert is_whole(values := graph.get_state(found.config).values), (
                    f"a piece is missing: {values}"
                )

    def _audit_session(self, name):
        history = DynamoDBChatMessageHistory(**self._auditor)
        words = [message.id for message in history.get_messages(name)]
        self.sessions[name].check(words, self.now)
        counts = {session.session_id: session.message_count for session in history.list_sessions().items}
        assert counts.get(name, 0) == len(words), "a session is miscounted"

    def _sweep(self):
        self.advance(2 * HOUR)
        self.reap()
        report = sweep_orphans(**self._auditor, min_age=timedelta(hours=1))
        assert report.done and not report.counts["failures"] and not report.counts["missing_objects"], report
        self._after()
        return report.counts["garbage_rows"] + report.counts["orphans"]

    def wind_down(self):
        """End every call, and check that the jobs leave no garbage, and after a deletion nothing at all."""
        self.finish_all()
        assert any(not self._sweep() for _ in range(6)), "the sweep never comes to rest"
        rows = self.aws.rows()
        assert {
            path for row in rows for path in pointers(row).values()
        } | self._borrowed == self.aws.objects.keys()
        for name, thread in self.threads.items():
            left = [row for row in rows if row["PK"] == f"CHKPT#{name}" and row["SK"] not in ("#T", "#Y")]
            assert len({row.get("g") for row in left}) <= 1, "rows of a deleted generation are left"
            assert thread.visible or thread.expires or not left, "an empty thread keeps rows"
        reconcile_vectors(**self._auditor, vector_backend=Vectors(self._auditor["connection"]))
        store = DynamoDBStore(**self._auditor)
        items = store.search(NAMESPACE, limit=100, refresh_ttl=False)
        assert len(self.aws.vectors) == len(items)
        store.batch(PutOp(NAMESPACE, item.key, None) for item in items if item.key not in SUBJECTS)
        for name, kind in itertools.product(SUBJECTS, ("delete", "clear", "delete_item")):
            assert self.run(0, kind, name).ok
        self.advance(40 * DAY)
        self._sweep()
        assert [row for row in self.aws.rows() if row["PK"] != "JOB#index"] == []
        assert self.aws.objects.keys() == self._borrowed
