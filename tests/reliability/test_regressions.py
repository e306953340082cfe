"""Schedules that once broke an invariant. The model's audit, after every move, is the assertion in each."""

import pytest

from langgraph_dynamodb import ErrorCode
from tests.reliability.cases import ASYNC, play
from tests.reliability.model import Model
from tests.support.world import HOUR, MINUTE

CHECKPOINT = "#C#"


def test_writes_that_waited_long_for_their_checkpoint_are_there_or_the_put_raises():
    with Model("delta") as model:
        model.run(1, "turn")
        run = model.stop_before(model.begin(0, "turn"), CHECKPOINT)
        play(model, [2 * HOUR, "sweep"])
        assert model.finish(run).call.error.code is ErrorCode.EXPIRED_ANCESTOR
        model.wind_down()


def test_sweep_that_has_planned_to_delete_early_writes_spares_them_once_their_checkpoint_lands():
    with Model("delta") as model:
        model.run(1, "turn")
        run = model.stop_before(model.begin(0, "turn"), CHECKPOINT)
        model.advance(2 * HOUR)
        sweep = model.stop_before(model.begin(1, "sweep"), "#W#")
        assert model.finish(run).ok and model.finish(sweep).ok
        model.wind_down()


@pytest.mark.parametrize("shape", ["plain", "transcript"])
def test_delta_that_lands_hours_late_in_a_threads_next_life_is_hidden(shape):
    with Model(shape) as model:
        model.run(1, "turn")
        run = model.stop_before(model.begin(0, "turn", "a", ASYNC), CHECKPOINT, alone=False)
        play(model, ["delete", 2 * HOUR, "sweep", "turn"])
        assert model.thaw(run).call.error.code is ErrorCode.CONFLICT
        model.wind_down()


def test_transcript_whose_parent_was_reclaimed_is_not_called_a_bad_argument():
    with Model("transcript") as model:
        model.run(1, "turn")
        edit = model.stop_before(model.begin(0, "edit"), CHECKPOINT)
        play(model, ["edit", "prune", 2 * HOUR, "sweep"])
        assert model.finish(edit).call.error.code is ErrorCode.EXPIRED_ANCESTOR


def test_transcript_of_a_thread_that_was_just_deleted_is_not_called_a_bad_argument():
    with Model("transcript") as model:
        model.run(1, "turn")
        again = model.begin(0, "put_again", "a", 1)
        while not any("ProjectionExpression" in strand.request[1] for strand in again.call.waiting):
            model.step(again)
        for strand in again.call.waiting:
            model.simulation.deliver(strand)
        model.run(1, "delete")
        assert model.finish(again).call.error.code is ErrorCode.CONFLICT


def repeated(model, actor, kind):
    """Make a call, and leave a copy of each of its writes in the network."""
    op = model.begin(actor, kind)
    while op.call.waiting:
        model.step(op, fault="repeat")
    assert op.ok and model.simulation.late


def test_put_delivered_again_does_not_bring_a_deleted_item_back():
    with Model() as model:
        repeated(model, 0, "put_item")
        model.run(1, "delete_item")
        model.wind_down()


@pytest.mark.parametrize("age", [0, HOUR])
def test_delete_delivered_again_spares_the_put_of_a_slower_clock(age):
    with Model() as model:
        play(model, ["put_item", age])
        repeated(model, 0, "delete_item")
        model.skew(1, -2 * MINUTE)
        model.run(1, "put_item")
        model.wind_down()


def test_subgraph_of_a_deleted_run_stays_out_of_the_next_conversation_in_the_same_process():
    with Model("nested") as model:
        model.run(0, "turn")
        run = model.stop_before(model.begin(0, "turn"), CHECKPOINT)
        model.step(run)
        play(model, ["delete", "turn"], actor=0)
        model.finish(run)
        model.wind_down()


def test_put_that_lands_hours_late_does_not_vouch_for_its_own_ancestors():
    with Model("delta") as model:
        model.run(1, "turn")
        edit = model.stop_before(model.begin(0, "edit"), CHECKPOINT)
        play(model, ["edit", "edit", "drop_run", 2 * HOUR, "sweep"])
        assert model.thaw(edit).call.error.code is ErrorCode.EXPIRED_ANCESTOR
        model.wind_down()


def test_read_that_was_frozen_between_its_requests_does_not_revive_a_deleted_thread():
    with Model() as model:
        model.run(1, "turn")
        model.step(again := model.begin(0, "put_again", "a", 1))
        play(model, ["delete", 2 * HOUR, "sweep"])
        model.thaw(again)
        model.wind_down()


def test_checkpoint_never_points_at_a_transcript_that_a_sweep_has_planned_to_delete():
    with Model("transcript") as model:
        model.run(1, "turn")
        run = model.stop_before(model.begin(0, "turn"), CHECKPOINT, alone=False)
        play(model, ["drop_run", "turn", 2 * HOUR])
        sweep = model.stop_before(model.begin(1, "sweep"), "#X#")
        model.finish(run)
        model.finish(sweep)
        assert run.call.error.code is ErrorCode.EXPIRED_ANCESTOR
        model.wind_down()


def test_rows_that_land_after_their_threads_tombstone_is_gone_are_swept():
    with Model() as model:
        play(model, ["turn", "delete", "turn"])
        run = model.stop_before(model.begin(0, "turn"), CHECKPOINT, alone=False)
        play(model, ["delete", 2 * HOUR, "sweep"])
        model.thaw(run)
        play(model, [2 * HOUR, "sweep"])
        assert model.aws.rows() == []


@pytest.mark.parametrize("call", [("edit", "a"), ("put_again", "a", 1)])
def test_frozen_put_does_not_revive_a_thread_that_its_own_process_deleted(call):
    with Model() as model:
        model.run(1, "turn")
        op = model.stop_before(model.begin(0, *call), CHECKPOINT, alone=False)
        play(model, ["delete", 2 * HOUR, "sweep"], actor=0)
        assert model.finish(op).call.error.code is ErrorCode.CONFLICT
        model.wind_down()
