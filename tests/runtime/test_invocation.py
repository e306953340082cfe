"""Usage, and the handler decorator."""

import json
import warnings

import pytest
from aws_lambda_powertools import Metrics

from langgraph_dynamodb import DynamoDBChatMessageHistory, ErrorCode, Usage, lambda_invocation, track_usage
from langgraph_dynamodb.aws import scope
from tests.history.helpers import OFFLOAD_ALL, failing, noise, once, said
from tests.support.world import aws_error, response


@pytest.fixture
def history(world):
    return DynamoDBChatMessageHistory(**world.options(payloads=OFFLOAD_ALL))


def printed(capsys):
    return [json.loads(line) for line in capsys.readouterr().out.splitlines()]


def test_usage_is_what_crossed_the_wire(world, history):
    body = json.dumps({"ConsumedCapacity": {"CapacityUnits": 1.5}}).encode()
    answers = iter([lambda r: aws_error(r, "ThrottlingException"), lambda _: response(200, body)])
    world.interfere = lambda request, _: next(answers)(request)
    with track_usage() as outer:
        with track_usage() as usage:
            history.get_messages("s")
        assert usage.bytes_sent == sum(len(request.prepared.body) for request in world.requests)
        assert usage.bytes_received == len(body) + len(
            aws_error(world.requests[0], "ThrottlingException").content
        )
        assert (usage.requests, usage.retries, usage.read_units, usage.write_units) == (2, 1, 1.5, 0)
        world.interfere = None
        units = {"ConsumedCapacity": [{"CapacityUnits": 4.0}]}
        once(world, "TransactWriteItems", lambda _, deliver: (deliver(), response(200, units))[1])
        history.add_messages("s", said(noise(50_000)))
        history.get_messages("s")
    assert (outer.requests, outer.write_units, usage.requests) == (len(world.requests), 4, 2)
    assert 50_000 < outer.bytes_sent < 70_000 and 50_000 < outer.bytes_received < 70_000
    assert outer.request_seconds > usage.request_seconds > 0


def test_the_users_own_requests_on_an_injected_client_are_left_alone(world):
    with scope.within(0), track_usage() as usage:
        assert world.clients["dynamodb_client"].scan(TableName=world.table)["Items"] == []
    assert usage == Usage()


def test_each_invocation_publishes_its_own_cost(history, lambda_context, capsys, monkeypatch):
    monkeypatch.setenv("AWS_LAMBDA_FUNCTION_NAME", "agent")

    @lambda_invocation
    def handler(event, context):
        return [history.get_messages(session) for session in event]

    assert handler("ab", lambda_context(30)) == [[], []]
    assert handler("a", None) == [[]]
    first, second = printed(capsys)
    assert (first["PersistenceRequests"], second["PersistenceRequests"]) == ([2], [1])
    (described,) = first["_aws"]["CloudWatchMetrics"]
    assert (described["Namespace"], first["service"], len(described["Metrics"])) == (
        "LangGraphDynamoDB",
        "agent",
        7,
    )


def test_an_invocation_out_of_time_raises_and_still_publishes(world, history, lambda_context, capsys):
    handler = lambda_invocation(namespace="Shop")(lambda event, context: history.get_messages("s"))
    with failing(ErrorCode.ABORTED):
        handler({}, lambda_context(0))
    assert world.operations() == []
    assert printed(capsys)[0]["_aws"]["CloudWatchMetrics"][0]["Namespace"] == "Shop"
    assert handler({}, lambda_context(30)) == []


@pytest.mark.parametrize("ours_outermost", [True, False])
def test_the_users_own_metrics_are_undisturbed(lambda_context, capsys, ours_outermost):
    metrics = Metrics(namespace="Shop", service="orders")

    def handler(event, context):
        metrics.add_dimension("tenant", "acme")
        metrics.add_metric("Orders", "Count", 1)

    inner, outer = (metrics.log_metrics, lambda_invocation)[:: 1 if ours_outermost else -1]
    with warnings.catch_warnings(action="error"):
        outer(inner(handler))({}, lambda_context(30))
    theirs, ours = printed(capsys)[:: 1 if ours_outermost else -1]
    assert set(theirs) == {"_aws", "tenant", "service", "Orders"}
    assert not {"tenant", "Orders"} & set(ours)


def test_metrics_can_be_off_and_never_fail_the_handler(capsys, caplog, monkeypatch):
    assert lambda_invocation(metrics=False)(lambda event, context: event)(1, None) == 1
    monkeypatch.setattr("aws_lambda_powertools.metrics.EphemeralMetrics", None)
    assert lambda_invocation(lambda event, context: event)(2, None) == 2
    assert printed(capsys) == []
    assert [record.levelname for record in caplog.records] == ["WARNING"]


def test_misuse_is_refused_when_the_handler_is_defined():
    async def handler(event, context): ...

    with failing(ErrorCode.VALIDATION, "asyncio.run"):
        lambda_invocation(handler)
    with failing(ErrorCode.VALIDATION, "margin"):
        lambda_invocation(margin=-1)
