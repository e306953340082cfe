"""Turns on machines whose clocks differ: each is the newest once it is acknowledged, or is refused."""

from types import SimpleNamespace

import pytest
from langgraph.checkpoint.base import id as ids

from langgraph_dynamodb import DynamoDBLangGraphError, ErrorCode
from tests.support.graphs import PLAIN, config, line, put, say, values
from tests.support.world import code_of

T = config()


@pytest.fixture
def machine(world, new_saver, monkeypatch):
    """Moves to a new process whose clock is some seconds fast, and gives its graph."""

    def start(fast=0):
        monkeypatch.setattr(ids, "_last_v6_timestamp", None)
        monkeypatch.setattr(
            ids, "time", SimpleNamespace(time_ns=lambda: int((world.clock.time() + fast) * 1e9))
        )
        return line(PLAIN, say("a")).compile(checkpointer=new_saver())

    return start


WRITES = {
    "invoke": lambda graph: graph.invoke({"log": ["second"]}, T),
    "invoke from an id": lambda graph: graph.invoke({"log": ["second"]}, graph.get_state(T).config),
    "update_state": lambda graph: graph.update_state(T, {"log": ["second"]}),
}


@pytest.mark.parametrize("write", WRITES)
def test_small_difference_is_waited_out(machine, write):
    machine(fast=4).invoke({"log": ["first"]}, T)
    WRITES[write](machine())
    assert machine().get_state(T).values["log"][:3] == ["first", "a1", "second"]


@pytest.mark.parametrize("write", WRITES)
def test_large_difference_is_refused_until_it_has_passed(world, machine, write):
    machine(fast=60).invoke({"log": ["first"]}, T)
    graph = machine()
    with pytest.raises(DynamoDBLangGraphError, match="a clock 60 s ahead") as raised:
        WRITES[write](graph)
    assert (raised.value.code, raised.value.context.field) == (ErrorCode.CONFLICT, "clock")
    assert len(list(graph.get_state_history(T))) == 3
    world.clock.advance(60)
    WRITES[write](graph)
    assert graph.get_state(T).values["log"][:3] == ["first", "a1", "second"]


@pytest.mark.parametrize("checkpoint_id", ["z", "ffffffff-0000-4000-8000-000000000000"])
def test_run_is_refused_after_an_id_that_no_clock_reaches(machine, saver, checkpoint_id):
    put(saver, T, {"log": []}, checkpoint_id=checkpoint_id)
    assert values(saver, T) == {"log": []}
    assert code_of(machine().invoke, {"log": []}, T) is ErrorCode.CONFLICT
