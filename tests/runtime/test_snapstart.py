"""Two forks of one initialised process stand in for two restores of one snapshot."""

import json
import subprocess
import sys

import pytest

SCRIPT = """
import asyncio, json, os, random, sys, time, types

table, endpoint, restoring = sys.argv[1:]
hooks = []
sys.modules["snapshot_restore_py"] = types.SimpleNamespace(register_after_restore=hooks.append)

import langgraph.checkpoint.base.id as ids
from langgraph.graph import START, MessagesState, StateGraph

# A restore is no fork: none of Python's fork handlers run, neither ours nor the one that reseeds `random`.
register_at_fork, os.register_at_fork = os.register_at_fork, lambda **_: None
from langgraph_dynamodb import Connection, DynamoDBFactory, track_usage
factory = DynamoDBFactory(table, connection=Connection(endpoint_url=endpoint))
os.register_at_fork = register_at_fork

saver = factory.saver()
builder = StateGraph(MessagesState).add_node("reply", lambda state: {"messages": [("ai", "hi")]})
graph = builder.add_edge(START, "reply").compile(checkpointer=saver)
thread = {"configurable": {"thread_id": "init"}}
graph.invoke({"messages": [("user", "hello")]}, thread)
client = factory.connection.client("dynamodb")

def bytes_to_read():
    with track_usage() as usage:
        saver.get_tuple(thread)
    return usage.bytes_received

warm, state = bytes_to_read(), random.getstate()
for number in range(2):
    if child := os.fork():
        assert os.waitpid(child, 0)[1] == 0
        continue
    random.setstate(state)
    report = {}
    if restoring == "hooks":
        for hook in hooks:
            hook()
    report["id"] = str(ids.uuid6(clock_seq=0))[-12:]
    report["same_client"] = factory.connection.client("dynamodb") is client
    if restoring == "hooks":
        report["tip_dropped"] = bytes_to_read() > warm
        own = {"configurable": {"thread_id": number}}
        report["messages"] = len(asyncio.run(graph.ainvoke({"messages": [("user", "a")]}, own))["messages"])
    print(json.dumps(report), flush=True)
    os._exit(0)
"""


@pytest.mark.timeout(120)
@pytest.mark.parametrize("restoring", ["hooks", "no hooks"])
def test_restores_share_ids_clients_and_tips_unless_the_hooks_run(live_world, restoring):
    command = [sys.executable, "-c", SCRIPT, live_world.table, live_world.backend.endpoint, restoring]
    output = subprocess.run(command, check=True, cwd="layer", stdout=subprocess.PIPE).stdout
    first, second = map(json.loads, output.splitlines())
    assert (first.pop("id") != second.pop("id")) == (restoring == "hooks")
    restored = {"same_client": False, "tip_dropped": True, "messages": 2}
    assert first == second == (restored if restoring == "hooks" else {"same_client": True})
