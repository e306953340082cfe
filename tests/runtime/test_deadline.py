"""Deadlines and cancellation, against real sockets and LangGraph's own threads."""

import asyncio
import contextlib
import socket
import threading
import weakref
from datetime import timedelta
from unittest.mock import Mock

import pytest
from botocore.config import Config
from botocore.exceptions import ReadTimeoutError

from langgraph_dynamodb import (
    Connection,
    DynamoDBChatMessageHistory,
    DynamoDBFactory,
    DynamoDBSaver,
    ErrorCode,
    RetryPolicy,
    deadline,
    track_usage,
)
from langgraph_dynamodb.aws import scope, wire
from langgraph_dynamodb.aws.pool import Pool
from langgraph_dynamodb.aws.process import after_restore
from tests.history.helpers import OFFLOAD_ALL, failing, once, said, texts
from tests.support.world import aws_error

THREAD = {"configurable": {"thread_id": "t"}}
QUESTION = {"messages": [("user", "hi")]}
# With these, only the deadline can end a stalled request before the test's own limit does.
PATIENT = Config(connect_timeout=3600, read_timeout=3600)
pytestmark = pytest.mark.timeout(60, func_only=True)


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0), backlog=0) as opened:
        yield opened


def connection_to(listener, **options):
    return Connection(endpoint_url=f"http://127.0.0.1:{listener.getsockname()[1]}", config=PATIENT, **options)


@contextlib.contextmanager
def answering(listener, head, drip=b""):
    """Answer one request with `head`, and then only with `drip`, over and over."""
    done = threading.Event()

    def serve():
        with contextlib.suppress(OSError), listener.accept()[0] as peer:
            peer.recv(65536)
            peer.sendall(head)
            while not done.wait(0.02):
                peer.sendall(drip)

    listener.settimeout(20)
    server = threading.Thread(target=serve)
    server.start()
    try:
        yield
    finally:
        done.set()
        server.join()


def stops_in_time(call, connection):
    with connection:
        connection.client("s3"), connection.client("dynamodb")
        with failing(ErrorCode.ABORTED, "deadline"), track_usage() as usage, deadline(0.3):
            call()
    assert usage.requests


@pytest.mark.parametrize("attempts", [1, 8])
def test_a_server_that_never_answers(listener, attempts):
    connection = connection_to(listener)
    history = DynamoDBChatMessageHistory("table", connection=connection, retry=RetryPolicy(attempts))
    stops_in_time(lambda: history.get_messages("s"), connection)


def test_a_request_that_merely_waits_for_its_answer_is_not_left_running(listener):
    before, connection = set(threading.enumerate()), connection_to(listener)
    history = DynamoDBChatMessageHistory("table", connection=connection)
    stops_in_time(lambda: history.get_messages("s"), connection)
    assert all(map(ends, set(threading.enumerate()) - before))


def test_a_server_that_never_accepts(listener):
    connection = connection_to(listener)
    history = DynamoDBChatMessageHistory("table", connection=connection)
    with socket.create_connection(listener.getsockname()):  # Fills the backlog.
        stops_in_time(lambda: history.get_messages("s"), connection)


@pytest.mark.parametrize("drip", [b"", b" "], ids=["stalls", "trickles"])
@pytest.mark.parametrize("service", ["dynamodb", "s3"])
def test_an_answer_that_never_ends(listener, service, drip):
    connection = connection_to(listener)
    history = DynamoDBChatMessageHistory("table", bucket="bucket", connection=connection)
    calls = {
        "dynamodb": lambda: history.get_messages("s"),
        "s3": lambda: history.storage.objects.bucket.get("key", 10**6),
    }
    with answering(listener, b"HTTP/1.1 200 OK\r\nContent-Length: 100000\r\n\r\n", drip):
        stops_in_time(calls[service], connection)


def test_an_upload_that_nobody_reads(listener):
    connection = connection_to(listener)
    bucket = DynamoDBChatMessageHistory(
        "table", bucket="bucket", connection=connection
    ).storage.objects.bucket
    with answering(listener, b"HTTP/1.1 100 Continue\r\n\r\n"):
        stops_in_time(lambda: bucket.put("key", bytes(20 << 20), {}), connection)


def thread_of_a_request():
    with deadline(20):
        return wire.in_time(threading.current_thread)


def ends(thread):
    thread.join(20)
    return not thread.is_alive()


def test_requests_in_a_row_share_a_thread_until_a_pool_closes():
    first = thread_of_a_request()
    with deadline(20), pytest.raises(TimeoutError, match="its own"):
        wire.in_time(Mock(side_effect=TimeoutError("its own")))
    assert first.daemon and thread_of_a_request() is first
    Pool().close()
    assert not first.is_alive()


def test_requests_at_once_do_not_queue():
    together = threading.Barrier(20)
    with contextlib.closing(Pool()) as pool, deadline(20):
        for _ in range(2):
            pool.map(wire.in_time, [together.wait] * together.parties)


def test_an_abandoned_request_holds_up_neither_the_next_nor_closing():
    stuck, release = thread_of_a_request(), threading.Event()
    with deadline(0), pytest.raises(ReadTimeoutError):
        wire.in_time(release.wait)
    assert thread_of_a_request() is not stuck
    Pool().close()
    release.set()
    assert ends(stuck)


def test_an_idle_thread_does_not_survive_a_fork_or_a_restore():
    before = thread_of_a_request()
    after_restore()
    assert thread_of_a_request() is not before
    assert ends(before)


def test_an_idle_thread_lets_go_of_its_last_answer():
    freed = threading.Event()
    with deadline(20):
        weakref.finalize(wire.in_time(set), freed.set)
    assert freed.wait(20)


def test_a_retry_that_would_end_after_the_deadline_is_not_waited_for(world):
    world.interfere = lambda request, _: aws_error(request, "ThrottlingException")
    history = DynamoDBChatMessageHistory(**world.options(retry=RetryPolicy(1000, 10**9, 10**9)))
    with failing(ErrorCode.ABORTED) as caught, deadline(timedelta(seconds=30)):
        history.get_messages("s")
    assert world.operations() == ["GetItem"]
    assert caught.value.context.aws_error == "ThrottlingException"


def test_the_margin_and_nesting(lambda_context):
    for context, margin, expected in ((600, 100, 500), (600, 3600, 300)):
        with deadline(lambda_context(context), margin=margin), deadline(9999):
            assert expected - 60 < scope.time_left() <= expected
    assert scope.time_left() is None


@pytest.mark.parametrize("bad", [None, "5", True, -1, float("nan")])
def test_a_bad_timeout_is_refused(bad):
    with failing(ErrorCode.VALIDATION, "Lambda context"):
        deadline(bad)


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_deadline_and_usage_reach_langgraphs_background_threads(world, graph_on, mode):
    graph, seen = graph_on(DynamoDBSaver(**world.options())), []

    def watch(_, deliver):
        seen.append(scope.time_left())
        return deliver()

    world.interfere = watch
    with deadline(600), track_usage() as usage:
        graph.invoke(QUESTION, THREAD) if mode == "sync" else asyncio.run(graph.ainvoke(QUESTION, THREAD))
    assert seen and None not in seen
    assert usage.requests == len(seen)


def test_a_run_that_outlasts_its_deadline_raises_and_sends_nothing_more(world, graph_on):
    def slow(_):
        threading.Event().wait(scope.time_left() + 0.05)
        world.operations()
        return {"messages": [("ai", "late")]}

    with failing(ErrorCode.ABORTED), deadline(0.7):
        graph_on(DynamoDBSaver(**world.options()), slow).invoke(QUESTION, THREAD)
    assert not [request for request in world.requests if b"late" in request.prepared.body]


@pytest.mark.parametrize("cancels", [1, 3])
def test_cancelling_stops_further_requests_and_waits_for_the_one_in_flight(world, cancels):
    history = DynamoDBChatMessageHistory(**world.options(payloads=OFFLOAD_ALL))
    sent, release, finished = threading.Event(), threading.Event(), threading.Event()

    def hold(_, deliver):
        sent.set()
        release.wait(20)
        answer = deliver()
        finished.set()
        return answer

    async def cancel():
        once(world, "PutObject", hold)
        task = asyncio.create_task(history.aadd_messages("s", said("a")))
        await asyncio.to_thread(sent.wait, 20)
        for _ in range(cancels):
            task.cancel()
            await asyncio.sleep(0.01)
        still_waiting = not task.done()
        release.set()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert still_waiting and finished.is_set()

    asyncio.run(cancel())
    assert world.operations()[-1] == "PutObject"
    assert texts(history) == []


def test_cancelling_cuts_a_backoff_short(listener):
    history = DynamoDBChatMessageHistory(
        "table", connection=connection_to(listener), retry=RetryPolicy(8, 10**6, 10**6)
    )

    async def cancel():
        with track_usage() as usage:
            task = asyncio.create_task(history.aget_messages("s"))
        while not usage.requests:
            await asyncio.sleep(0.02)
        await asyncio.sleep(0.05)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert usage.requests == 1

    with answering(listener, b"HTTP/1.1 500 Oops\r\nContent-Length: 2\r\n\r\n{}"), history.storage.connection:
        asyncio.run(cancel())


def test_repeated_asyncio_run_works_and_closing_leaves_no_thread(live_world, graph_on):
    before = set(threading.enumerate())
    with Connection(endpoint_url=live_world.backend.endpoint) as connection:
        factory = DynamoDBFactory(live_world.table, connection=connection)
        graph, history, store = graph_on(factory.saver()), factory.history(), factory.store()

        async def turn(number):
            state, *_ = await asyncio.gather(
                graph.ainvoke(QUESTION, THREAD),
                history.aadd_messages("s", said(str(number))),
                store.aput(("n",), "k", {"turn": number}),
            )
            assert asyncio.all_tasks() == {asyncio.current_task()}
            return len(state["messages"])

        with track_usage() as usage, deadline(600):
            assert [asyncio.run(turn(number)) for number in range(3)] == [2, 4, 6]
        requests = usage.requests
        assert texts(history) == ["0", "1", "2"]
    assert usage.requests == requests
    assert set(threading.enumerate()) <= before
