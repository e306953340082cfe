"""The invariants under lost answers, late duplicates, freezes, races and damage."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from botocore.exceptions import ReadTimeoutError
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from langgraph_dynamodb import (
    Connection,
    DynamoDBChatMessageHistory,
    ErrorCode,
    PayloadOptions,
    RetryPolicy,
)
from langgraph_dynamodb.history import writer
from tests.history.helpers import OFFLOAD_ALL, batch_rows, failing, just_before, once, said, texts
from tests.support.world import HOUR, aws_error, response

COMMIT = "TransactWriteItems"


def lose_answer(_, deliver):
    deliver()
    raise ReadTimeoutError(endpoint_url="")


def without_token(world, request):
    """Send a transaction as DynamoDB sees it once its token has lapsed."""
    request.prepared.body = request.prepared.body.replace(
        request.params["ClientRequestToken"].encode(), b"%032d" % int(world.clock.time() * 1000)
    )
    return world.backend.transport.send(request.prepared)


@pytest.mark.parametrize("payloads", [None, OFFLOAD_ALL], ids=["inline", "offloaded"])
def test_a_batch_whose_answer_is_lost_lands_once(world, make, payloads):
    history, rival = make(payloads=payloads), make()

    def lose_and_race(_, deliver):
        deliver()
        rival.add_messages("s", said("rival"))
        raise ReadTimeoutError(endpoint_url="")

    once(world, COMMIT, lose_and_race)
    history.add_messages("s", said("a", "b"))
    history.add_messages("s", said("c"))
    assert texts(history) == ["a", "b", "rival", "c"]


@pytest.mark.parametrize("cleared", [False, True])
def test_a_resend_frozen_for_hours_never_adds_the_batch_again(world, make, cleared):
    history, rival = make(payloads=OFFLOAD_ALL), make()

    def frozen(request, _):
        world.clock.advance(5 * HOUR)
        if cleared:
            rival.clear("s")
        rival.add_messages("s", said("rival"))
        return without_token(world, request)

    once(world, COMMIT, lambda *sent: (once(world, COMMIT, frozen), lose_answer(*sent)))
    if cleared:
        with failing(ErrorCode.UNAVAILABLE, "may have been added"):
            history.add_messages("s", said("a"))
    else:
        history.add_messages("s", said("a"))
    assert texts(rival) == (["rival"] if cleared else ["a", "rival"])


def test_late_duplicates_of_every_write_change_nothing(world, make):
    history = make(payloads=OFFLOAD_ALL)
    history.add_messages("s", said("old"))
    history.add_messages("s", said("older"))
    history.clear("s")
    history.add_messages("s", said("new"))
    before = world.rows()
    world.clock.advance(HOUR / 2)
    for request in reversed(world.requests):
        if request.operation == COMMIT:
            without_token(world, request)
        elif request.operation in ("PutItem", "DeleteItem"):
            world.backend.transport.send(request.prepared)
    assert world.rows() == before
    assert texts(history) == ["new"]


def test_an_append_that_timed_out_cannot_land_after_a_clear(world, make):
    history, held = make(retry=RetryPolicy(attempts=1)), []

    def hold(_, deliver):
        held.append(deliver)
        raise ReadTimeoutError(endpoint_url="")

    once(world, COMMIT, hold)
    with failing(ErrorCode.UNAVAILABLE):
        history.add_messages("s", said("late"))
    history.clear("s")
    held[0]()
    assert texts(history) == []


def test_a_resent_clear_spares_the_next_session_and_leaks_no_object(world, make):
    history = make(payloads=OFFLOAD_ALL)
    history.add_messages("s", said("old"))

    def lose_and_restart(_, deliver):
        deliver()
        make().add_messages("s", said("new"))
        once(world, "DeleteItem", lose_answer)
        raise ReadTimeoutError(endpoint_url="")

    once(world, "PutItem", lose_and_restart)
    history.clear("s")
    assert texts(history) == ["new"]
    assert (len(batch_rows(world)), world.objects()) == (1, [])


def test_an_append_that_loses_a_race_releases_its_object(world, make):
    history = make(payloads=OFFLOAD_ALL)
    history.add_messages("s", said("a"))
    make().add_messages("s", said("b"))
    history.add_messages("s", said("c"))
    assert texts(history) == ["a", "b", "c"]
    assert len(world.objects()) == 2


def test_writers_whose_clocks_are_behind_pick_the_same_key_and_both_land(world, make):
    history, rival = make(), make()
    history.add_messages("s", said("a"))
    world.clock.advance(-600)
    just_before(world, COMMIT, lambda: rival.add_messages("s", said("b")))
    history.add_messages("s", said("c"))
    assert texts(history) == ["a", "b", "c"]


def test_an_append_outlasts_more_transaction_conflicts_than_one_request_may(world, history):
    conflicts = iter(range(20))

    def conflict(request, deliver):
        if request.operation == COMMIT and next(conflicts, None) is not None:
            reasons = [{"Code": "None"}, {"Code": "TransactionConflict"}]
            return aws_error(request, "TransactionCanceledException", CancellationReasons=reasons)
        return deliver()

    world.interfere = conflict
    history.add_messages("s", said("a"))
    assert texts(history) == ["a"]


def test_only_so_many_sessions_are_remembered(world, history, monkeypatch):
    monkeypatch.setattr(writer, "_REMEMBERED_SESSIONS", 1)
    history.add_messages("a", said("1"))
    history.add_messages("b", said("1"))
    world.operations()
    history.add_messages("a", said("2"))
    assert world.operations() == ["GetItem", COMMIT]


@pytest.mark.parametrize("moment", ["Query", "GetObject"])
def test_a_read_that_a_clear_overtakes_starts_again(world, make, moment):
    history, rival = make(payloads=OFFLOAD_ALL, on_corrupt_message="skip"), make()
    history.add_messages("s", said("old"))
    just_before(world, moment, lambda: (rival.clear("s"), rival.add_messages("s", said("new"))))
    assert texts(history) == ["new"]


def test_a_query_that_misses_a_batch_being_committed_is_repeated(world, history):
    history.add_messages("s", said("a"))
    once(world, "Query", lambda *_: response(200, {"Items": []}))
    assert texts(history) == ["a"]


@pytest.mark.parametrize(
    ("removed", "left", "title"),
    [([0], "cde", "c"), ([1], "abe", "a"), ([2], "abcd", "a"), ([0, 1, 2], "", None)],
)
def test_rows_removed_by_hand_raise_until_reconciled(world, make, history, removed, left, title):
    for batch in ("ab", "cd", "e"):
        history.add_messages("s", said(*batch))
    newest = history.get_timed_messages("s")[-1].added_at
    for row in [batch_rows(world)[number] for number in removed]:
        world.delete_row(row)
    for options in ({}, {"before": newest}):
        with failing(ErrorCode.EXPIRED_ANCESTOR, "reconcile_message_count"):
            history.get_messages("s", **options)
    assert texts(make(on_corrupt_message="skip")) == list(left)
    assert make().reconcile_message_count("s") == len(left)
    assert [(info.message_count, info.title) for info in history.list_sessions().items] == [
        (len(left), title)
    ]
    history.add_messages("s", said("f"))
    assert texts(history) == [*left, "f"]


@pytest.mark.parametrize("moment", ["Query", "UpdateItem"])
@pytest.mark.parametrize("rival_does", ["append", "clear"])
def test_reconciling_beside_another_writer(world, make, history, moment, rival_does):
    for text in "abc":
        history.add_messages("s", said(text))
    world.delete_row(batch_rows(world)[1])
    appends = rival_does == "append"
    just_before(world, moment, lambda: make().add_messages("s", said("d")) if appends else make().clear("s"))
    assert history.reconcile_message_count("s") == (3 if appends else 0)
    assert texts(history) == (list("acd") if appends else [])
    assert len(batch_rows(world)) == (3 if appends else 0)


@pytest.mark.parametrize("damage", ["bytes", "count", "object"])
def test_what_is_lost_for_good_raises_or_is_skipped_and_logged(world, make, history, caplog, damage):
    history.add_messages("s", said("a", "b"))
    make(payloads=OFFLOAD_ALL if damage == "object" else None).add_messages("s", said("private"))
    history.add_messages("s", said("c"))
    row = batch_rows(world)[1]
    if damage == "object":
        world.s3.delete_object(Bucket=world.bucket, Key=row["msgs_s3"])
    else:
        world.put_row(row | ({"msgs": row["msgs"][:-1]} if damage == "bytes" else {"n": 2}))
    with failing(ErrorCode.CORRUPT_PAYLOAD):
        history.get_messages("s")
    assert texts(history, limit=1) == ["c"]
    assert texts(make(on_corrupt_message="skip"), limit=2) == ["b", "c"]
    assert [record.levelname for record in caplog.records] == ["WARNING"]
    assert "private" not in caplog.text


def test_a_damaged_title_raises_or_is_left_out(world, make, history):
    history.add_messages("s", said("a"))
    world.put_row(world.rows()[-1] | {"title": b"junk"})
    with failing(ErrorCode.CORRUPT_PAYLOAD):
        history.list_sessions()
    assert make(on_corrupt_message="skip").list_sessions().items[0].title is None


def test_skipping_never_hides_what_could_still_be_read(world, make):
    make(payloads=OFFLOAD_ALL, serde=JsonPlusSerializer()).add_messages("s", said("a" * 500))
    (row,) = batch_rows(world)

    def raises(code, **options):
        with failing(code):
            make(on_corrupt_message="skip", **options).get_messages("s")

    raises(ErrorCode.UNSUPPORTED_FORMAT)
    raises(ErrorCode.DECOMPRESSION_LIMIT, payloads=PayloadOptions(max_bytes=100))
    world.interfere = lambda r, deliver: (
        aws_error(r, "SlowDown", 503) if r.operation == "GetObject" else deliver()
    )
    raises(ErrorCode.THROTTLED)
    world.put_row(row | {"msgs_s3": "elsewhere"})
    raises(ErrorCode.REJECTED)
    world.put_row(row | {"lgd": 2})
    raises(ErrorCode.UNSUPPORTED_FORMAT)


def test_a_newer_session_row_is_refused_and_left_alone(world, history):
    history.add_messages("s", said("a"))
    world.put_row(world.rows()[-1] | {"lgd": 2})
    before = world.rows()
    for call in (lambda s: history.add_messages(s, said("b")), history.get_messages, history.clear):
        with failing(ErrorCode.UNSUPPORTED_FORMAT):
            call("s")
    assert world.rows() == before


def test_another_applications_rows_are_never_touched(world, history):
    foreign = [{"PK": "HIST#s", "SK": "MSG#1"}, {"PK": "HIST#s", "SK": "SESSION"}]
    for row in foreign:
        world.put_row(row)
    with failing(ErrorCode.CONFLICT):
        history.add_messages("s", said("a"))
    history.clear("s")
    assert (texts(history), world.rows()) == ([], foreign)


def assert_whole_batches(history, writers, batches):
    found = texts(history)
    assert found[1::2] == [f"{question}!" for question in found[::2]]
    for number in range(writers):
        own = [text for text in found[::2] if text.startswith(f"{number}.")]
        assert own == [f"{number}.{batch}" for batch in range(batches)]
    assert history.list_sessions().items[0].message_count == len(found) == writers * batches * 2


def test_thirty_threads_all_succeed_on_defaults(live_world):
    with Connection(endpoint_url=live_world.backend.endpoint) as connection:

        def write(number):
            history = DynamoDBChatMessageHistory(live_world.table, connection=connection)
            for batch in range(2):
                history.add_messages("s", said(f"{number}.{batch}", f"{number}.{batch}!"))

        with ThreadPoolExecutor(30) as threads:
            list(threads.map(write, range(30)))
        assert_whole_batches(DynamoDBChatMessageHistory(live_world.table, connection=connection), 30, 2)


WRITERS = """
import multiprocessing, sys
from langchain_core.messages import HumanMessage
from langgraph_dynamodb import Connection, DynamoDBChatMessageHistory

history = DynamoDBChatMessageHistory(sys.argv[1], connection=Connection(endpoint_url=sys.argv[2]))
history.get_messages("s")
context = multiprocessing.get_context("fork")
ready = context.Barrier(30)

def write(number):
    history.get_messages("s")
    ready.wait(60)
    for batch in range(2):
        history.add_messages("s", [HumanMessage(f"{number}.{batch}"), HumanMessage(f"{number}.{batch}!")])

writers = [context.Process(target=write, args=(number,)) for number in range(30)]
for writer in writers:
    writer.start()
for writer in writers:
    writer.join()
sys.exit(any(writer.exitcode for writer in writers))
"""


def test_thirty_processes_all_succeed_on_defaults(live_world):
    arguments = [live_world.table, live_world.backend.endpoint]
    subprocess.run([sys.executable, "-c", WRITERS, *arguments], check=True, cwd="layer")
    assert_whole_batches(DynamoDBChatMessageHistory(**live_world.options()), 30, 2)
