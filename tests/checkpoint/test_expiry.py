"""`ttl=` under a controlled clock, with a reaper that deletes expired rows in any order."""

import random
from datetime import timedelta

import pytest
from langchain_core.messages import HumanMessage
from langgraph.types import Command

from langgraph_dynamodb import ErrorCode
from tests.checkpoint.test_retention import sweep
from tests.support.graphs import DELTA, PLAIN, ask, chat, config, line, nested, put, say, values
from tests.support.world import DAY, HOUR, MINUTE, code_of

T = config()
WEEK = timedelta(days=7)


def wait(world, seconds):
    world.clock.advance(seconds)
    world.reap(0.7, random.Random(seconds))


def test_idle_thread_reads_as_empty_on_time_and_dynamodb_removes_it(world, new_saver):
    graph = line(PLAIN, say("a")).compile(checkpointer=(saver := new_saver(ttl=WEEK)))
    graph.invoke({"log": []}, T)
    wait(world, 7 * DAY - MINUTE)
    assert graph.get_state(T).values == {"log": ["a0"]}
    wait(world, 2 * MINUTE)
    for reader in (saver, new_saver()):
        assert (
            reader.get_tuple(T) is None and list(reader.list(T)) == [] and reader.list_threads().items == []
        )
    world.clock.advance(2 * DAY)
    world.reap()
    assert world.rows() == []


@pytest.mark.parametrize("idle", [7 * DAY + MINUTE, 30 * DAY])
def test_run_on_an_expired_thread_starts_afresh(world, new_saver, idle):
    graph = line(DELTA, say("a")).compile(checkpointer=new_saver(ttl=WEEK))
    graph.invoke({"log": ["old"]}, T)
    wait(world, idle)
    assert graph.invoke({"log": []}, T) == {"log": ["a0"]}
    assert len(list(new_saver().list(T))) == 3


@pytest.mark.parametrize("builder", [line(PLAIN, say("a")), line(DELTA, say("a")), chat()])
def test_thread_in_use_never_loses_part_of_its_state(world, new_saver, builder):
    (channel,) = builder.state_schema.__annotations__
    saver = new_saver(ttl=WEEK)
    for number in range(7):
        graph = builder.compile(checkpointer=saver if number % 3 else new_saver(ttl=WEEK))
        assert len(graph.invoke({channel: [HumanMessage("q", id=str(number))]}, T)[channel]) == 2 * number + 2
        wait(world, 6 * DAY)
    assert len(list(saver.list(T))) == 3


def test_runs_inside_one_subgraph_keep_the_root_alive(world, new_saver):
    builder = nested(DELTA, *[ask] * 5)
    builder.compile(checkpointer=new_saver(ttl=WEEK)).invoke({"log": ["first"]}, T)
    for number in range(5):
        wait(world, 6 * DAY)
        state = builder.compile(checkpointer=new_saver(ttl=WEEK)).invoke(Command(resume=str(number)), T)
    assert state["log"] == ["first", "before1", "in", *"01234", "after8"]


@pytest.mark.parametrize(("before", "after"), [(7, 90), (90, 2), (None, 7), (7, None)])
def test_changing_ttl_on_a_live_thread(world, new_saver, before, after):
    def graph(days):
        return line(DELTA, say("a")).compile(checkpointer=new_saver(ttl=days and timedelta(days=days)))

    graph(before).invoke({"log": []}, T)
    wait(world, DAY)
    expected = graph(after).invoke({"log": []}, T)
    wait(world, (after or 1000) * DAY - HOUR)
    sweep(world, 0)
    assert graph(after).get_state(T).values == expected
    if after:
        wait(world, 2 * HOUR)
        assert graph(after).get_state(T).values == {}
        sweep(world)
        sweep(world)
        assert world.rows() == []


@pytest.mark.parametrize("checker", ["next run", "sweep"])
def test_row_written_beside_a_renewal_is_renewed_too(world, new_saver, checker):
    brief, lasting = new_saver(ttl=WEEK), new_saver(ttl=10 * WEEK)
    parent = put(brief, config(checkpoint_ns="slow"), {"n": 0})
    root = put(lasting, T, {})
    newest = put(brief, parent, {"n": 1})
    world.clock.advance(2 * HOUR)
    sweep(world) if checker == "sweep" else put(lasting, root, {})
    world.clock.advance(60 * DAY)
    world.reap()
    assert values(new_saver(), newest) == {"n": 1}


def test_fork_of_an_old_checkpoint_renews_its_ancestors(world, new_saver):
    graph = line(DELTA, say("a")).compile(checkpointer=new_saver(ttl=WEEK))
    graph.invoke({"log": ["first"]}, T)
    old = graph.get_state(T).config
    graph.invoke({"log": ["afresh"]}, config(checkpoint_id="1f000000-0000-6000-8000-000000000000"))
    wait(world, 6 * DAY)
    expected = graph.invoke({"log": ["fork"]}, old)
    world.clock.advance(6 * DAY)
    world.reap()
    assert graph.get_state(T).values == expected and expected["log"][0] == "first"


def test_new_put_of_an_old_delta_renews_its_chain(world, new_saver):
    saver = new_saver(ttl=WEEK)
    old = put(saver, put(saver, T, {"n": 0}), {"n": 1})
    put(new_saver(ttl=WEEK), T, {"n": "unrelated"})
    wait(world, 6 * DAY)
    found = saver.get_tuple(old)
    new_saver(ttl=WEEK).put(found.parent_config, found.checkpoint, found.metadata, {})
    world.clock.advance(6 * DAY)
    world.reap()
    assert values(new_saver(), old) == {"n": 1}


def test_deleting_the_last_run_leaves_a_checkpoint_that_lives_on(world, new_saver):
    saver = new_saver(ttl=WEEK)
    for run in ("ancient", "earlier", "later", "last"):
        put(saver, T, {"run": run}, run_id=run)
        wait(world, 3 * DAY)
    saver.delete_for_runs(["last"])
    world.clock.advance(3.9 * DAY)
    world.reap()
    assert [found.metadata["run_id"] for found in saver.list(T)] == ["later"]
    saver.delete_for_runs(["later"])
    assert saver.get_tuple(T) is None


def test_run_that_outlasts_everything_kept_raises(world, new_saver):
    saver = new_saver(ttl=WEEK)
    parent = put(saver, T, {})
    world.clock.advance(30 * DAY)
    assert code_of(put, saver, parent, {}) is ErrorCode.EXPIRED_ANCESTOR
    assert code_of(put, new_saver(ttl=WEEK), parent, {}) is ErrorCode.CONFLICT


def test_two_runs_that_restart_an_expired_thread_share_its_new_life(world, new_saver):
    put(new_saver(ttl=WEEK), T, {})
    wait(world, 8 * DAY)
    run = config(__pregel_runtime=None)
    savers = [new_saver(ttl=WEEK), new_saver(ttl=WEEK)]
    assert [saver.get_tuple(run) for saver in savers] == [None, None]
    stored = [put(saver, run, {"n": number}) for number, saver in enumerate(savers)]
    assert [values(new_saver(), where) for where in stored] == [{"n": 0}, {"n": 1}]
