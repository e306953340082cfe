import contextvars
import importlib
import json
import subprocess
import sys

import pytest

from langgraph_dynamodb import DynamoDBLangGraphError, ErrorCode
from tests.support import loopback
from tests.support.emulator import ROOT

MODULES = ("app", "graph", "models", "turns")


@pytest.fixture
def cold_start(live_world, ministack, monkeypatch):
    """Loads the function afresh, as a new Lambda environment does."""
    options = live_world.options()
    monkeypatch.syspath_prepend(ROOT / "examples/agent")
    monkeypatch.setenv("AWS_ENDPOINT_URL", ministack)
    monkeypatch.setenv("LANGGRAPH_DYNAMODB_TABLE", options["table"])
    monkeypatch.delenv("BEDROCK_MODEL_ID", raising=False)
    monkeypatch.setattr("gc.freeze", lambda: None)
    apps = []

    def load():
        sys.modules.pop("app", None)
        apps.append(importlib.import_module("app"))
        return apps[-1]

    yield load
    for app in apps:
        app.factory.close()
    for name in MODULES:
        sys.modules.pop(name, None)


def send(app, user_id="ann", thread_id="one", **event):
    return app.handler({"user_id": user_id, "thread_id": thread_id, **event}, None)


@pytest.mark.parametrize(("approve", "outcome"), [(True, "approved"), (False, "declined")])
def test_a_refund_waits_for_approval_and_resumes_elsewhere(cold_start, approve, outcome):
    paused = send(cold_start(), message="Refund order 1002")
    assert paused["approval_needed"] == ["Refund order 1002 (two mugs, $18, on its way)?"]
    assert paused["usage"]["requests"] > 0
    app = cold_start()
    with pytest.raises(ValueError, match="awaits approval; send approve"):
        send(app, message="Hello?")
    with pytest.raises(ValueError, match="nothing in this thread"):
        send(app, user_id="bob", approve=True)
    assert send(app, approve=approve)["reply"] == f"The refund of order 1002 was {outcome}."
    with pytest.raises(ValueError, match="nothing in this thread"):
        send(app, approve=True)


def test_a_fact_follows_its_user_and_no_other(cold_start):
    send(cold_start(), message="Remember that I like tea.")
    app = cold_start()
    assert send(app, thread_id="two", message="Hello")["reply"] == "You told me: I like tea."
    assert "tea" not in send(app, user_id="anna", message="Hello")["reply"]


def test_a_thread_in_use_is_refused(cold_start):
    app = cold_start()
    held = app.saver.lock("ann/one")
    # In a context of its own, as another invocation is.
    elsewhere = contextvars.Context()
    elsewhere.run(held.__enter__)
    with pytest.raises(DynamoDBLangGraphError) as refused:
        send(app, message="Hello")
    elsewhere.run(held.__exit__, None, None, None)
    assert refused.value.code is ErrorCode.CONFLICT


def test_a_turn_that_died_is_finished_before_the_next(cold_start):
    app = cold_start()
    config = {"configurable": {"thread_id": "ann/one"}}
    customer = sys.modules["graph"].Customer("ann")
    app.graph.invoke(
        {"messages": ["Where is order 1001?"]}, config, context=customer, interrupt_before=["tools"]
    )
    send(app, message="Thanks")
    kinds = [message.type for message in app.graph.get_state(config).values["messages"]]
    assert kinds == ["human", "ai", "tool", "ai", "human", "ai"]


def test_a_bad_event_is_refused(cold_start):
    app = cold_start()
    for event, field in [
        ({"user_id": "a/b", "message": "x"}, "user_id"),
        ({"thread_id": 1, "message": "x"}, "thread_id"),
        ({"approve": "no"}, "approve"),
        ({"message": "x", "approve": True}, "either"),
        ({"message": ""}, "message"),
    ]:
        with pytest.raises(ValueError, match=field):
            send(app, **event)


def test_one_setting_moves_it_to_bedrock(cold_start, monkeypatch):
    call = {"toolUse": {"toolUseId": "1", "name": "look_up_order", "input": {"order_id": "1001"}}}
    replies, requests = iter([call, {"text": "It came on Monday."}]), []

    def bedrock(path, body):
        requests.append(json.loads(body))
        return loopback.bedrock_reply(next(replies))

    with loopback.serve(bedrock) as url:
        monkeypatch.setenv("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", url)
        monkeypatch.setenv("BEDROCK_MODEL_ID", "amazon.nova-lite-v1:0")
        assert send(cold_start(), message="Where is my kettle?")["reply"] == "It came on Monday."
    assert len(requests[0]["toolConfig"]["tools"]) == 3
    assert "delivered on Monday" in json.dumps(requests[1]["messages"][-1])


@pytest.mark.slow
def test_the_demo_ignores_its_callers_aws_settings(monkeypatch):
    monkeypatch.setenv("AWS_PROFILE", "does-not-exist")
    monkeypatch.setenv("BEDROCK_MODEL_ID", "not-for-the-demo")
    done = subprocess.run(["make", "demo"], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for text in ("(paused)", "was approved", "You told me: I prefer email", "bytes sent", '"status": "done"'):
        assert text in done.stdout
