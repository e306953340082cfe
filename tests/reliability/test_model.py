"""Hypothesis interleaves three processes request by request, and the model audits every step."""

import contextlib
import math
import sys
from collections import Counter
from unittest import mock

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)

from langgraph_dynamodb import DynamoDBLangGraphError
from langgraph_dynamodb.checkpoint import layout, order
from langgraph_dynamodb.storage import rows
from tests.reliability.agents import SHAPES
from tests.reliability.cases import play
from tests.reliability.effort import SOAK, scaled
from tests.reliability.model import ACTORS, ITEM_CALLS, JOBS, SESSION_CALLS, THREAD_CALLS, Model
from tests.reliability.simulation import FAULTS
from tests.support.world import DAY, HOUR, MINUTE

ACTOR, SMALL = st.integers(0, ACTORS - 1), st.integers(0, 7)
TTL = st.sampled_from([math.inf, 3 * HOUR, 3 * DAY])
SKEW = st.integers(-2, 2) | st.integers(-4, 4).map(MINUTE.__mul__)
PAUSE = st.sampled_from([2 * HOUR, 10 * MINUTE, 50 * MINUTE, DAY, 2 * DAY, 5 * DAY])

# A schedule that keeps to a few kinds of call makes them collide more often.
MIXES = {
    "retention": ("turn", "turn", "edit", "prune", "drop_run", "sweep"),
    "erasure": ("turn", "locked_turn", "pause", "resume", "delete", "copy", "sweep"),
    "threads": THREAD_CALLS + JOBS,
    "items and sessions": ITEM_CALLS + SESSION_CALLS + JOBS,
    "everything": THREAD_CALLS + ITEM_CALLS + SESSION_CALLS + JOBS,
}


def machine_for(kinds, tally):
    calls = st.tuples(ACTOR, st.sampled_from(kinds), st.sampled_from("aaab"), SMALL)
    busy = precondition(lambda self: self.model.in_flight())

    class Schedule(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.open = contextlib.ExitStack()
            self.model = None

        @initialize(shape=st.sampled_from(SHAPES), ttl=TTL)
        def set_up(self, shape, ttl):
            self.model = self.open.enter_context(Model(shape, ttl))

        def some(self, number):
            flying = self.model.in_flight()
            return flying[number % len(flying)]

        @rule(call=calls)
        def call_alone(self, call):
            self.model.run(*call)

        @rule(call=calls, requests=SMALL)
        def begin_call(self, call, requests):
            op = self.model.begin(*call)
            for _ in range(requests):
                self.model.step(op)

        @busy
        @rule(call=SMALL, request=SMALL, fault=st.none() | st.sampled_from(FAULTS), hold=st.booleans())
        def one_request(self, call, request, fault, hold):
            self.model.step(self.some(call), request, fault, hold=hold)

        @busy
        @rule(turns=st.lists(st.tuples(SMALL, SMALL), min_size=2, max_size=8))
        def take_turns(self, turns):
            for call, request in turns:
                if self.model.in_flight():
                    self.model.step(self.some(call), request)

        @busy
        @rule(call=SMALL, unsigned=st.booleans())
        def end_call(self, call, unsigned):
            (self.model.thaw if unsigned else self.model.finish)(self.some(call))

        @precondition(lambda self: self.model.simulation.late)
        @rule(request=SMALL)
        def late_request_arrives(self, request):
            self.model.arrive(request)

        @rule(seconds=PAUSE, share=st.sampled_from([0, 0.5, 1]), order=SMALL, sweep=st.booleans())
        def time_passes(self, seconds, share, order, sweep):
            self.model.advance(seconds)
            self.model.reap(share, order)
            if sweep:
                self.model.run(0, "sweep")

        @rule(actor=ACTOR, kill=st.booleans(), ttl=st.none() | TTL, seconds=SKEW)
        def process_dies_or_its_clock_steps(self, actor, kill, ttl, seconds):
            if kill:
                self.model.kill(actor, ttl)
            self.model.skew(actor, seconds)

        def teardown(self):
            with self.open:
                if self.model and not sys.exception():
                    tally.update({"schedules": 1, "requests in schedules": self.model.simulation.requests})
                    self.model.wind_down()

    return Schedule


def search(kinds, tally, examples, **more):
    options = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck), **more}
    effort = settings(max_examples=examples, stateful_step_count=25, derandomize=not SOAK, **options)
    run_state_machine_as_test(machine_for(kinds, tally), settings=effort)


@pytest.mark.parametrize("mix", MIXES)
def test_no_schedule_breaks_an_invariant(mix, tally):
    search(MIXES[mix], tally, scaled(15, 300))


def _any_generation(row, generation, now):
    return rows.kept_until(row) > now


# What is removed, the calls among which to look, and a short schedule that shows the loss: a call is stopped
# before a write, while another process plays a script.
SAFEGUARDS = {
    "lease": (
        mock.patch.object(rows, "LEASE", math.inf),
        ("turn", "edit", "drop_run", "delete"),
        ("edit", "#C#", ["drop_run", "turn", 2 * HOUR, "sweep"]),
    ),
    "grace": (
        mock.patch.object(rows, "GRACE", 0),
        ("turn", "drop_run", "prune", "sweep"),
        ("turn", "#C#", ["drop_run", "turn", "sweep"]),
    ),
    "generation": (
        mock.patch.object(layout, "counts", _any_generation),
        ("turn", "delete"),
        ("turn", "#C#", ["delete"]),
    ),
    "order of ids": (
        mock.patch.object(order, "_lead", lambda _: 0),
        ("turn", "edit"),
        ("add", "MSG#", ["turn", "slow", "turn"]),
    ),
    "write condition": (
        mock.patch("langgraph_dynamodb.history.layout.as_read", lambda _: rows.OURS_OR_ABSENT),
        ("add",),
        ("add", "MSG#", ["add"]),
    ),
}
BROKEN, LOSS = (AssertionError, DynamoDBLangGraphError), r"is gone|lost|yet visible|miscounted"


def interrupt(kind, write, script):
    with Model() as model:
        play(model, ["turn", "add"])
        op = model.stop_before(model.begin(0, kind), write)
        play(model, script)
        model.finish(op)
        model.wind_down()


@pytest.mark.parametrize("name", SAFEGUARDS)
def test_model_fails_without_a_safeguard(name):
    removed, _, schedule = SAFEGUARDS[name]
    interrupt(*schedule)
    with removed, pytest.raises(BROKEN, match=LOSS):
        interrupt(*schedule)


@pytest.mark.skipif(not SOAK, reason="`make soak` runs the search")
@pytest.mark.parametrize("name", SAFEGUARDS)
def test_search_finds_a_missing_safeguard_by_itself(name, tally):
    removed, kinds, _ = SAFEGUARDS[name]
    tried = Counter()
    with removed, pytest.raises(BROKEN, match=LOSS):
        search(kinds, tried, 2000, phases=[Phase.generate], report_multiple_bugs=False)
    tally[f"schedules until the missing {name} showed"] = tried["schedules"] + 1
