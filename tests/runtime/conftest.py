from types import SimpleNamespace

import pytest
from langgraph.graph import START, MessagesState, StateGraph


@pytest.fixture
def lambda_context():
    return lambda seconds: SimpleNamespace(get_remaining_time_in_millis=lambda: int(seconds * 1000))


@pytest.fixture
def graph_on():
    def build(saver, node=lambda state: {"messages": [("ai", "hello")]}):
        builder = StateGraph(MessagesState).add_node("reply", node).add_edge(START, "reply")
        return builder.compile(checkpointer=saver)

    return build
