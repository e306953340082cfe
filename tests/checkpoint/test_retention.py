"""Pruning, deleting and copying."""

import os

import pytest
from langchain_core.messages import HumanMessage

from langgraph_dynamodb import ErrorCode
from langgraph_dynamodb.checkpoint.retention import plan_tidy, tidy
from tests.support.graphs import (
    DELTA,
    PLAIN,
    SNAPSHOTTING,
    chat,
    config,
    history,
    line,
    nested,
    put,
    say,
    values,
    view,
)
from tests.support.world import HOUR, MINUTE, code_of

T = config()


def sweep(world, after=2 * HOUR):
    world.clock.advance(after)
    storage = world.storage()
    return sum(tidy(storage, plan_tidy(storage, pk)) for pk in {row["PK"] for row in world.rows()})


def turn(builder, number):
    is_chat = "answer" in builder.nodes
    return {"messages": [HumanMessage("q", id=str(number))]} if is_chat else {"log": [number]}


@pytest.mark.parametrize(
    "builder", [line(PLAIN, say("a")), line(DELTA, say("a")), line(SNAPSHOTTING, say("a")), chat()]
)
def test_pruning_and_reclaiming_never_change_the_surviving_state(world, new_saver, builder):
    def graph():
        return builder.compile(checkpointer=new_saver())

    for number in range(5):
        graph().invoke(turn(builder, number), T)
        before = view(graph().get_state(T))
        new_saver().prune(["t"])
        assert history(graph()) == [before]
        sweep(world)
        assert history(graph()) == [before]
    graph().update_state(T, None, as_node="__copy__")
    assert view(graph().get_state(T))[0] == before[0]


def test_hidden_rows_go_after_the_grace_and_only_if_nothing_needs_them(world, saver, new_saver):
    old = put(saver, put(saver, T, {"n": os.urandom(400_000)}), {"n": 1})
    saver.put_writes(old, [("a", 1)], "task")
    saver.put_writes(config(checkpoint_id="never stored"), [("a", 1)], "task")
    other = new_saver()
    put(other, put(other, old, {"n": 2}), {"n": 3})
    saver.prune(["t"])
    assert saver.get_tuple(old) is None
    assert sweep(world, 50 * MINUTE) == 0
    world.clock.advance(HOUR)
    saver.prune(["t"])
    assert [row["SK"][:2] for row in world.rows()] == ["#C", "#C", "#T"] and world.objects() == []
    assert values(new_saver(), T) == {"n": 3}


def test_run_in_flight_can_build_on_what_was_just_pruned(world, saver, new_saver):
    mine = put(saver, T, {"n": "mine"})
    put(new_saver(), mine, {"n": "theirs"})
    new_saver().prune(["t"])
    sweep(world, 10 * MINUTE)
    put(saver, mine, {"n": "mine, later"})
    sweep(world)
    assert values(new_saver(), T) == {"n": "mine, later"}


@pytest.mark.parametrize(("state", "survives"), [(PLAIN, True), (DELTA, False)])
def test_run_whose_parent_was_reclaimed_is_whole_or_raises(world, saver, new_saver, state, survives):
    def slow(current):
        new_saver().delete_for_runs(["r"], thread_id="t")
        put(new_saver(), config(checkpoint_ns="keeps the thread"), {})
        sweep(world)
        return {"log": ["slow"]}

    graph = line(state, say("a"), slow).compile(checkpointer=saver)
    arguments = {"log": []}, config(run_id="r")
    if survives:
        graph.invoke(*arguments, durability="sync")
        assert values(new_saver(), T)["log"] == ["a0", "slow"]
    else:
        assert code_of(graph.invoke, *arguments, durability="sync") is ErrorCode.EXPIRED_ANCESTOR
        assert new_saver().get_tuple(T) is None


def test_put_of_a_hidden_id_makes_it_visible_and_independent(world, saver, new_saver):
    first = put(saver, T, {"n": 0})
    second = saver.get_tuple(put(saver, first, {"n": 1}))
    put(new_saver(), second.config, {"n": 2})
    saver.prune(["t"])
    world.clock.advance(2 * HOUR)
    plan = plan_tidy(world.storage(), "CHKPT#t")
    saver.put(first, second.checkpoint, second.metadata, {})
    tidy(world.storage(), plan)
    assert values(new_saver(), second.config) == {"n": 1}


def test_deleting_a_run_keeps_what_later_runs_need(world, new_saver):
    graph = line(DELTA, say("a")).compile(checkpointer=new_saver())
    states = [graph.invoke({"log": [run]}, config(run_id=run)) for run in ("r1", "r2", "r3")]
    new_saver().delete_for_runs(["r1", "r3"])
    sweep(world)
    assert graph.get_state(T).values == states[1]
    assert {found.metadata["run_id"] for found in new_saver().list(T)} == {"r2"}


def test_deleted_thread_leaves_nothing_once_swept(world, saver):
    nested(PLAIN, say("a")).compile(checkpointer=saver).invoke({"log": [os.urandom(400_000)]}, T)
    saver.delete_thread("t")
    assert [row["SK"] for row in world.rows()] == ["#T"] and world.objects() == []
    assert saver.list_threads().items == []
    assert sweep(world) == 1 and world.rows() == []


@pytest.mark.parametrize("deleter", ["same saver", "another process"])
@pytest.mark.parametrize("pause", [0, HOUR])
def test_run_in_flight_goes_with_its_thread(world, saver, new_saver, deleter, pause):
    def delete(state):
        (saver if deleter == "same saver" else new_saver()).delete_thread("t")
        line(PLAIN, say("next")).compile(checkpointer=new_saver()).invoke({"log": []}, T)
        world.clock.advance(pause)
        return {"log": ["secret"]}

    graph = line(PLAIN, say("a"), delete, nested(PLAIN, say("b")).compile()).compile(checkpointer=saver)
    assert code_of(graph.invoke, {"log": []}, T, durability="sync") is ErrorCode.CONFLICT
    assert {str(found.checkpoint["channel_values"].get("log")) for found in new_saver().list(T)} <= {
        "None",
        "[]",
        "['next0']",
    }
    sweep(world)
    assert len({row.get("g") for row in world.rows()}) == 1


def test_put_whose_parent_was_erased_raises(saver, new_saver):
    parent = put(saver, T, {"n": 0})
    saver.delete_thread("t")
    assert code_of(put, saver, parent, {"n": 1}) is ErrorCode.CONFLICT
    assert code_of(put, new_saver(), parent, {"n": 1}) is ErrorCode.CONFLICT


def test_late_duplicate_of_a_deletion_spares_the_next_conversation(world, saver, new_saver):
    put(saver, T, {"n": 0}, checkpoint_id="c")
    sent = []
    world.interfere = lambda request, deliver: sent.append(deliver) or deliver()
    saver.delete_thread("t")
    world.interfere = None
    put(saver, T, {"n": "next"}, checkpoint_id="c")
    for deliver in sent:
        deliver()
    assert values(new_saver(), T) == {"n": "next"}


def test_remains_of_an_interrupted_deletion_are_overwritten(world, saver, new_saver):
    stored = put(saver, T, {"n": "old"}, checkpoint_id="c")
    saver.put_writes(stored, [("a", "old")], "task")
    remains = world.rows()
    saver.delete_thread("t")
    for row in remains:
        if row["SK"] != "#T":
            world.put_row(row)
    assert saver.get_tuple(T) is None
    saver.put_writes(put(saver, T, {"n": "new"}, checkpoint_id="c"), [("a", "new")], "task")
    assert new_saver().get_tuple(T).pending_writes == [("task", "a", "new")]


@pytest.mark.parametrize("builder", [nested(DELTA, say("a")), chat()])
def test_copy_outlives_its_source(world, saver, new_saver, builder):
    graph = builder.compile(checkpointer=saver)
    for number in range(2):
        graph.invoke(turn(builder, number), T)
    saver.prune(["t"])
    graph.invoke(turn(builder, 2), T)
    big = put(saver, config(checkpoint_ns="big"), {"noise": (noise := os.urandom(400_000))})
    expected = history(graph)
    saver.copy_thread("t", "copy")
    saver.delete_thread("t")
    sweep(world)
    assert history(builder.compile(checkpointer=new_saver()), "copy") == expected
    assert (
        values(new_saver(), config("copy", checkpoint_ns=big["configurable"]["checkpoint_ns"]))["noise"]
        == noise
    )
    assert [thread.thread_id for thread in saver.list_threads().items] == ["copy"]


def test_copy_never_overwrites_a_conversation(saver):
    put(saver, T, {"n": 0})
    put(saver, config("taken"), {"n": 1})
    assert code_of(saver.copy_thread, "t", "taken") is ErrorCode.CONFLICT
    assert values(saver, config("taken")) == {"n": 1}


def test_interrupted_copy_is_invisible_and_can_be_repeated(world, saver, new_saver):
    put(saver, put(saver, T, {"n": 0}), {"n": 1})

    def die_before_publishing(request, deliver):
        if request.operation == "UpdateItem":
            raise KeyboardInterrupt
        return deliver()

    world.interfere = die_before_publishing
    with pytest.raises(KeyboardInterrupt):
        saver.copy_thread("t", "copy")
    world.interfere = None
    assert new_saver().get_tuple(config("copy")) is None
    new_saver().copy_thread("t", "copy")
    assert values(new_saver(), config("copy")) == {"n": 1}


@pytest.mark.parametrize("section", ["#C#", "#W#"])
def test_delta_channel_with_a_piece_missing_raises(world, new_saver, section):
    builder = line(DELTA, say("a"))
    for number in range(2):
        builder.compile(checkpointer=new_saver()).invoke({"log": [number]}, T)
    world.delete_row([row for row in world.rows() if row["SK"].startswith(section)][1])
    assert code_of(builder.compile(checkpointer=new_saver()).get_state, T) is ErrorCode.EXPIRED_ANCESTOR


def test_history_of_a_channel_that_metadata_never_mentions(saver, new_saver):
    parent = put(saver, T, {"log": ["seed"]})
    for number in range(3):
        saver.put_writes(parent, [("log", number), ("other", number)], "task")
        parent = put(saver, parent, {})
    found = new_saver().get_delta_channel_history(config=T, channels=["log", "never"])
    assert found == {
        "log": {"seed": ["seed"], "writes": [("task", "log", number) for number in range(3)]},
        "never": {"writes": []},
    }
