"""Small real graphs, and a way to compare what two savers give for them."""

import operator
from typing import Annotated, TypedDict

from langchain_core.messages import AIMessage, BaseMessage
from langgraph.channels import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.graph import END, START, StateGraph, add_messages
from langgraph.types import Send, interrupt


def concatenate(state, writes):
    return [*(state or []), *(item for write in writes for item in write)]


def state_with(channel):
    class State(TypedDict, total=False):
        log: Annotated[list, channel]

    return State


PLAIN = state_with(operator.add)
DELTA = state_with(DeltaChannel(concatenate))
SNAPSHOTTING = state_with(DeltaChannel(concatenate, snapshot_frequency=4))


def config(thread="t", **more):
    return {"configurable": {"thread_id": thread, **more}}


def say(word):
    return lambda state: {"log": [f"{word}{len(state['log'])}"]}


def ask(state):
    return {"log": [interrupt(f"after {len(state['log'])}")]}


def line(state, *nodes):
    builder = StateGraph(state)
    builder.add_sequence([(f"n{number}", node) for number, node in enumerate(nodes)])
    return builder.add_edge(START, "n0")


def fan_out(state, width=12):
    builder = (
        StateGraph(state).add_node("work", lambda number: {"log": [f"w{number}"]}).add_node("join", say("j"))
    )
    builder.add_conditional_edges(START, lambda _: [Send("work", number) for number in range(width)])
    return builder.add_edge("work", "join").add_edge("join", END)


def nested(state, *nodes):
    inner = line(state, *nodes).compile()
    return line(state, say("before"), lambda s: {"log": inner.invoke({"log": ["in"]})["log"]}, say("after"))


def chat(channel=None):
    class State(TypedDict):
        messages: Annotated[list, channel or TranscriptChannel(list)]

    def answer(state):
        count = len(state["messages"])
        return {"messages": [AIMessage(f"answer {count}", id=f"ai-{state['messages'][-1].id}")]}

    return StateGraph(State).add_node("answer", answer).add_edge(START, "answer")


def plain_chat():
    return chat(add_messages)


def _plain(value):
    if isinstance(value, BaseMessage):
        return (value.type, value.id, value.content)
    if isinstance(value, dict):
        return {key: _plain(member) for key, member in value.items()}
    return [_plain(member) for member in value] if isinstance(value, list) else value


def view(snapshot):
    """A state snapshot without its random ids."""
    metadata = snapshot.metadata or {}
    asked = [pending.value for pending in snapshot.interrupts]
    return _plain(snapshot.values), snapshot.next, asked, metadata.get("step"), metadata.get("source")


def history(graph, thread="t"):
    return [view(snapshot) for snapshot in graph.get_state_history(config(thread))]


def put(saver, parent, values, *, checkpoint_id=None, **metadata):
    """Store a checkpoint directly. `parent` is a config, with or without a checkpoint's id."""
    checkpoint = empty_checkpoint() | {"channel_values": values, "channel_versions": dict.fromkeys(values, 1)}
    checkpoint["id"] = checkpoint_id or checkpoint["id"]
    parent = {"configurable": {"checkpoint_ns": "", **parent["configurable"]}}
    return saver.put(parent, checkpoint, {"step": 0, **metadata}, dict.fromkeys(values, 1))


def values(saver, where):
    found = saver.get_tuple(where)
    return found and found.checkpoint["channel_values"]
