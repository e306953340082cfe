"""Real graphs whose state checks itself: each word goes to a plain channel and to a twin of another kind."""

import functools
import operator
import random
from typing import Annotated, TypedDict

from langchain_core.messages import HumanMessage
from langgraph.channels import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

from tests.support.graphs import concatenate

_TWINS = {
    "plain": lambda: operator.add,
    "nested": lambda: operator.add,
    "delta": lambda: DeltaChannel(concatenate),
    "snapshots": lambda: DeltaChannel(concatenate, snapshot_frequency=3),
    "transcript": lambda: TranscriptChannel(list),
}
SHAPES = tuple(_TWINS)


def noise(word, size=1500):
    return random.Random(word).randbytes(size).hex()


def saying(shape, word):
    return {"words": [word], "twin": [HumanMessage(word, id=word) if shape == "transcript" else word]}


def replying(shape, word):
    """Rivals may share a task's id, and then the first write wins. A DeltaChannel would show whose it was."""
    return saying(shape, "+" if shape in ("delta", "snapshots") else word + "+")


def is_whole(values):
    """The twin holds every word, in order. A DeltaChannel also replays the writes of forks, as upstream."""
    twin = (getattr(entry, "id", entry) for entry in values.get("twin", ()))
    return all(word in twin for word in values.get("words", ()))


@functools.cache
def _compiled(shape):
    class State(TypedDict, total=False):
        words: Annotated[list, operator.add]
        twin: Annotated[list, _TWINS[shape]()]
        attachment: str

    def answer(state, config):
        assert is_whole(state), f"a run was given a state with a piece missing: {state}"
        if config["configurable"].get("pause"):
            interrupt("continue?")
        return replying(shape, "".join(state["words"][-1:]))

    def one(node):
        return StateGraph(State).add_node("answer", node).add_edge(START, "answer").compile()

    inner = one(answer)

    def delegate(state):
        return saying(shape, inner.invoke({"words": state["words"], "twin": state["twin"]})["words"][-1])

    return one(delegate) if shape == "nested" else inner


def agent(shape, saver):
    return _compiled(shape).copy({"checkpointer": saver})
