"""The saver's targets, on the tool agent."""

import contextlib
import gc
import io
import statistics
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

from langgraph_dynamodb import lambda_invocation

from .capacity import Cost
from .delay import Delay
from .meter import Meter, metered
from .prose import Prose
from .report import Row, Table
from .sides import Side, both
from .timing import Timing, Work, clocked_in_new_process, overdue_note, race, rehearsed
from .workloads import Conversation, Workload, delta_agent, five_megabytes, question, tool_agent

TURNS = 50
EARLY_TURNS = 20
# Enough to include one keyframe after the first, so that its bytes and time are in the mean.
LARGE_TURNS = 13
_CONTEXT = SimpleNamespace(get_remaining_time_in_millis=lambda: 30_000)


def run(endpoint: str) -> Iterator[Table]:
    with metered(endpoint) as meter, Delay(endpoint) as delay:
        talks = [Conversation(Workload(), side) for side in both(meter.endpoint)]
        yield _cost(meter, talks)
        yield _reading(meter, delay, talks)
        yield _latency(delay)
        yield _in_a_handler(meter, delay)
        yield _large_state(delay)


def _cost(meter: Meter, talks: list[Conversation]) -> Table:
    turns = [[meter.cost_of(talk.turn) for _ in range(TURNS)] for talk in talks]
    totals = [sum(costs, Cost()) for costs in turns]
    stored = [meter.stored_bytes(talk.side.table, talk.side.table) / 1e6 for talk in talks]
    requests = [statistics.mean(cost.requests for cost in costs[1:]) for costs in turns]
    dollars = [[sum(cost.per_million()) for cost in costs] for costs in turns]
    rows = [
        Row("Writes, first turn", "units", *(costs[0].write_units for costs in turns), must=2, aim=2.5),
        Row(f"Writes, {TURNS} turns", "units", *(total.write_units for total in totals), must=10, aim=15),
        Row(f"Reads, {TURNS} turns", "units", *(total.read_units for total in totals)),
        Row(f"Stored, {TURNS} turns", "MB", *stored, must=15, aim=25),
        Row("A warm turn", "requests", *requests, must=2, aim=2.4),
        Row(f"A million turns, in conversations of {TURNS}", "$", *map(statistics.mean, dollars)),
    ]
    return Table("Cost of a conversation", rows, series=dict(zip(("ours", "peer"), dollars, strict=True)))


def _reading(meter: Meter, delay: Delay, talks: list[Conversation]) -> Table:
    on_deltas = [Conversation(Workload(delta_agent), side) for side in both(meter.endpoint)]
    for talk in on_deltas:
        for _ in range(20):
            talk.turn()
    for talk in (*talks, *on_deltas):
        talk.forget()
    delta_requests = [meter.cost_of(talk.state).requests for talk in on_deltas]
    history_requests = [meter.cost_of(talk.history).requests for talk in talks]

    for talk in talks:
        talk.move(replace(talk.side, endpoint=delay.endpoint))
    unseen = race(delay, [talk.unseen_state for talk in talks], 15)
    fresh = race(delay, [rehearsed(_FirstState(talk.side)) for talk in talks], 3, clocked_in_new_process)
    gc.freeze()  # Its 25,000 messages set off full collections, which would walk both libraries' modules.
    history = race(delay, [rehearsed(talk.history) for talk in talks], 3)
    gc.unfreeze()
    state, listing = f"`get_state`, {TURNS} turns", f"`get_state_history`, {5 * TURNS} checkpoints"
    rows = [
        Row(f"{state}, new process", "ms", *(timing.ms for timing in fresh), must=1.2, aim=2),
        Row(
            f"{state}, new saver on open connections",
            "ms",
            *(timing.ms for timing in unseen),
            must=1.2,
            aim=2,
        ),
        Row(listing, "requests", *history_requests, must=100),
        Row(listing, "ms", *(timing.ms for timing in history), must=8, aim=20),
        Row(listing, "CPU ms", *(timing.cpu_ms for timing in history)),
        Row("`get_state`, 20 turns on a DeltaChannel", "requests", *delta_requests, must=30, aim=60),
    ]
    note = "A new process makes its clients and its graph within the time. The history is timed three times."
    return Table("Reading a thread", rows, note)


class _FirstState:
    def __init__(self, side: Side) -> None:
        self._side = side

    def __call__(self) -> None:
        assert len(Conversation(Workload(), self._side).state().values["messages"]) == 4 * TURNS


def _without_persistence() -> Callable[[], Work]:
    """A contender: the same turns on no saver, with the messages so far passed in."""
    prose = Prose()
    graph = tool_agent(prose).compile()
    state = {"messages": []}
    return lambda: (
        lambda: state.update(graph.invoke({"messages": state["messages"] + question(prose)["messages"]}))
    )


def _latency(delay: Delay) -> Table:
    rows: list[Row] = []
    timings: list[list[Timing]] = []
    sides = both(delay.endpoint)
    for mode in ("sync", "async", "exit"):
        talks = [Conversation(Workload(durability=mode), side, mode) for side in sides]
        contenders = [*(talk.warm_turn for talk in talks), _without_persistence()]
        race(delay, contenders, 2)
        *saved, bare = race(delay, contenders, TURNS - 2)
        timings.append(saved)
        work = f'`durability="{mode}"`'
        rows.append(Row(work, "ms", *(timing.ms - bare.ms for timing in saved), must=2, aim=2.5))
        rows.append(Row(work, "CPU ms", *(timing.cpu_ms - bare.cpu_ms for timing in saved)))
        *early, early_bare = (Timing(timing.samples[: EARLY_TURNS - 2]).ms for timing in (*saved, bare))
        rows.append(Row(f"{work}, up to turn {EARLY_TURNS}", "ms", *(ms - early_bare for ms in early)))
    note = f"Turns 3 to {TURNS}, less the same turns with no saver. {overdue_note(*timings)}"
    return Table("What persistence adds to a warm turn", rows, note)


class Handled(Conversation):
    """Each turn is an invocation of a handler under `lambda_invocation`, with its deadline and metrics."""

    def __init__(self, side: Side, *, locked: bool) -> None:
        super().__init__(Workload(), side, "locked" if locked else "unlocked")
        turn, thread = super().turn, self.config["configurable"]["thread_id"]

        @lambda_invocation
        def handler(event: object, context: object) -> None:
            with self.saver.lock(thread) if locked else contextlib.nullcontext():
                turn()

        self._invoke = partial(handler, {}, _CONTEXT)

    def turn(self) -> None:
        with contextlib.redirect_stdout(io.StringIO()):
            self._invoke()


def _in_a_handler(meter: Meter, delay: Delay) -> Table:
    def warmed(endpoint: str) -> list[Conversation]:
        ours, peer = both(endpoint)
        talks = [Handled(ours, locked=False), Handled(ours, locked=True), Conversation(Workload(), peer)]
        race(delay, [talk.warm_turn for talk in talks], 2)
        return talks

    turns, unsaved = TURNS - 2, _without_persistence()
    *units, peer_units = (
        statistics.mean(meter.cost_of(talk.turn).write_units for _ in range(turns))
        for talk in warmed(meter.endpoint)
    )
    race(delay, [unsaved], 2)
    *ours, peer, bare = race(delay, [*(talk.warm_turn for talk in warmed(delay.endpoint)), unsaved], turns)
    works = ("`lambda_invocation`", "`lambda_invocation` and `saver.lock`")
    rows = []
    for work, timing, written in zip(works, ours, units, strict=True):
        rows += [
            Row(work, "ms", timing.ms - bare.ms, peer.ms - bare.ms),
            Row(work, "CPU ms", timing.cpu_ms - bare.cpu_ms, peer.cpu_ms - bare.cpu_ms),
            Row(work, "write units", written, peer_units),
        ]
    note = (
        "The same turns, on the default durability. The peer runs with no deadline, metrics or lock."
        f" {overdue_note(*((timing, peer) for timing in ours))}"
    )
    return Table("What persistence adds to a warm turn in a handler", rows, note)


def _large_state(delay: Delay) -> Table:
    talks = [Conversation(Workload(opening=five_megabytes), side) for side in both(delay.endpoint)]
    with delay.rehearsal():
        for talk in talks:
            talk.turn()
    timings = race(delay, [talk.warm_turn for talk in talks], LARGE_TURNS)
    work = "A turn on a 5 MB state"
    rows = [
        Row(work, "KB sent", *(timing.bytes_sent / LARGE_TURNS / 1e3 for timing in timings), must=20, aim=50),
        Row(work, "ms", *(timing.total_ms / LARGE_TURNS for timing in timings), must=2, aim=4),
    ]
    note = f"The mean of {LARGE_TURNS} turns after 500 messages of 10,000 characters. {overdue_note(timings)}"
    return Table("A large state", rows, note)
