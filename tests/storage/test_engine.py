import logging
import os

import pytest
from botocore.exceptions import ReadTimeoutError

from langgraph_dynamodb import DynamoDBLangGraphError, ErrorCode, PayloadOptions, RetryPolicy
from langgraph_dynamodb.aws.items import Delete, Key, Put, Update, absent, present
from langgraph_dynamodb.aws.scope import track_usage
from langgraph_dynamodb.storage.codec import Sealed
from langgraph_dynamodb.storage.engine import Storage
from tests.support.world import DAY, aws_error, code_of

KEY = Key("STORE#a", "b")
BIG = Sealed(os.urandom(360 * 1024))


def test_small_payload_stays_in_its_row(world):
    storage = world.storage()
    assert storage.write(Put(KEY, {"v": Sealed(b"small")}))
    assert storage.load(storage.get(KEY), "v") == b"small"
    assert world.operations() == ["PutItem", "GetItem"]


def test_large_payload_goes_to_s3_first_and_is_counted(world):
    storage = world.storage()
    with track_usage() as usage:
        storage.write(Put(KEY, {"v": BIG}))
        assert world.operations() == ["DescribeTable", "PutObject", "TransactWriteItems"]
        assert storage.load(storage.get(KEY), "v") == BIG
    assert usage.requests == 5
    assert len(BIG) < usage.bytes_sent < len(BIG) + 2000
    assert len(BIG) < usage.bytes_received < len(BIG) + 5000


def test_payloads_that_only_together_overflow_a_row_are_offloaded(world):
    world.storage().write(Put(KEY, {"v": Sealed(BIG[:300_000]), "u": Sealed(BIG[:200_000])}))
    (row,) = world.rows()
    assert "v_s3" in row and "u" in row


@pytest.mark.parametrize(
    "action", [Delete(KEY), Put(KEY, {"v": Sealed(b"x")}), Update(KEY, {"v": Sealed(b"x")})], ids=type
)
def test_replacing_or_deleting_a_row_removes_its_object(world, action):
    storage = world.storage()
    storage.write(Put(KEY, {"v": BIG}))
    storage.write(Update(KEY, {"other": 1}))
    assert len(world.objects()) == 1
    storage.write(action)
    assert world.objects() == []


def test_refused_write_removes_its_upload_and_returns_the_winner(world):
    storage = world.storage()
    storage.write(Put(KEY, {"n": 1}))
    outcome = storage.write(Put(KEY, {"v": BIG}, absent()))
    assert not outcome and outcome.old["n"] == 1
    assert world.objects() == []


def test_object_is_kept_after_an_attempt_of_unknown_outcome(world):
    lost = [ReadTimeoutError(endpoint_url="")]

    def lose_first(request, deliver):
        if request.operation == "TransactWriteItems" and lost:
            raise lost.pop()
        return deliver()

    world.interfere = lose_first
    assert not world.storage().write(Put(KEY, {"v": BIG}, present()))
    assert len(world.objects()) == 1


def test_object_swept_while_the_writer_was_frozen_is_uploaded_again(world):
    def freeze(request, deliver):
        if request.operation == "TransactWriteItems":
            world.clock.advance(2 * DAY)
            world.s3.delete_object(Bucket=world.bucket, Key=world.objects()[0])
        return deliver()

    world.interfere = freeze
    storage = world.storage()
    storage.write(Put(KEY, {"v": BIG}))
    assert storage.load(storage.get(KEY), "v") == BIG


def test_oversized_payload_without_a_bucket_costs_no_request(world):
    with pytest.raises(DynamoDBLangGraphError, match="LANGGRAPH_DYNAMODB_BUCKET"):
        Storage(world.table, connection=world.connection).write(Put(KEY, {"v": BIG}))
    assert world.operations() == []


def test_pointer_into_another_rows_path_is_neither_read_nor_deleted(world):
    storage = world.storage()
    storage.write(Put(KEY, {"v": BIG}))
    thief = world.rows()[0] | {"PK": "STORE#thief"}
    world.put_row(thief)
    assert code_of(lambda: storage.load(thief, "v")) is ErrorCode.REJECTED
    storage.write(Delete(Key("STORE#thief", "b")))
    assert len(world.objects()) == 1


def test_missing_object_is_damage_unless_its_row_moved_on(world):
    storage = world.storage()
    storage.write(Put(KEY, {"v": BIG}))
    seen = [storage.get(KEY)]
    world.s3.delete_object(Bucket=world.bucket, Key=world.objects()[0])
    assert code_of(lambda: storage.load(seen[0], "v")) is ErrorCode.CORRUPT_PAYLOAD
    storage.write(Put(KEY, {"v": Sealed(b"new")}))
    assert storage.rereading(lambda: storage.load(seen.pop() if seen else storage.get(KEY), "v")) == b"new"


def test_download_over_the_cap_is_refused(world):
    world.storage().write(Put(KEY, {"v": BIG}))
    capped = world.storage(payloads=PayloadOptions(max_bytes=1000))
    assert code_of(lambda: capped.load(capped.get(KEY), "v")) is ErrorCode.DECOMPRESSION_LIMIT


@pytest.mark.parametrize(
    ("name", "status", "code"),
    [("InternalError", 500, ErrorCode.OFFLOAD_FAILED), ("AccessDenied", 403, ErrorCode.ACCESS_DENIED)],
)
def test_failed_upload_writes_no_row(world, name, status, code):
    world.interfere = lambda r, deliver: (
        aws_error(r, name, status) if r.operation == "PutObject" else deliver()
    )
    assert code_of(lambda: world.storage().write(Put(KEY, {"v": BIG}))) is code
    assert world.rows() == []


def test_failed_release_is_a_warning(world, caplog):
    storage = world.storage(retry=RetryPolicy(attempts=1))
    storage.write(Put(KEY, {"v": BIG}))
    world.interfere = lambda r, deliver: (
        aws_error(r, "SlowDown", 503) if "Objects" in r.operation else deliver()
    )
    with caplog.at_level(logging.WARNING):
        assert storage.write(Delete(KEY))
    assert "orphan sweep" in caplog.text


def test_kms_key_and_prefix_reach_s3(world):
    world.storage(payloads=PayloadOptions(kms_key="alias/aws/s3", prefix="/a/b/")).write(Put(KEY, {"v": BIG}))
    (upload,) = [request.prepared.headers for request in world.requests if request.operation == "PutObject"]
    assert upload["x-amz-server-side-encryption"] == b"aws:kms"
    assert upload["If-None-Match"] == b"*"
    assert world.objects()[0].startswith("a/b/")
