import pytest

from langgraph_dynamodb import DynamoDBLangGraphError, ErrorCode, ensure_s3_lifecycle_rules
from langgraph_dynamodb.storage.lifecycle import endangers, lifecycle_rule
from tests.support.world import aws_error, code_of

THEIRS = {"ID": "logs", "Status": "Enabled", "Filter": {"Prefix": "logs/"}, "Expiration": {"Days": 7}}


def ensure(world, **settings):
    return ensure_s3_lifecycle_rules(world.bucket, connection=world.connection, **settings)


def rules(world):
    return world.s3.get_bucket_lifecycle_configuration(Bucket=world.bucket)["Rules"]


def give(world, *given):
    world.s3.put_bucket_lifecycle_configuration(
        Bucket=world.bucket, LifecycleConfiguration={"Rules": list(given)}
    )


def test_the_rule_is_added_once(world):
    assert ensure(world) and not ensure(world)
    assert rules(world) == [lifecycle_rule("langgraph")]


def test_their_rules_are_kept_and_ours_is_updated(world):
    give(world, THEIRS)
    assert ensure(world) and ensure(world, old_version_days=3)
    assert rules(world) == [THEIRS, lifecycle_rule("langgraph", 3)]


def test_a_rule_that_would_expire_live_objects_is_refused(world):
    give(world, THEIRS | {"Filter": {"Prefix": "lang"}})
    with pytest.raises(DynamoDBLangGraphError, match=r"conflict.*'logs'"):
        ensure(world)
    assert len(rules(world)) == 1


def test_rules_that_cannot_be_read_are_not_replaced(world):
    world.interfere = lambda request, _: aws_error(request, "AccessDenied", 403)
    assert code_of(ensure, world) is ErrorCode.ACCESS_DENIED
    assert world.operations() == ["GetBucketLifecycleConfiguration"]


def test_a_bucket_is_needed():
    assert code_of(ensure_s3_lifecycle_rules) is ErrorCode.VALIDATION


@pytest.mark.parametrize(
    ("change", "dangerous"),
    [
        ({}, True),
        ({"Filter": {"And": {"Prefix": "langgraph/0a", "ObjectSizeGreaterThan": 1}}}, True),
        ({"Expiration": {}, "Transitions": [{"Days": 30, "StorageClass": "GLACIER"}]}, True),
        ({"Expiration": {}, "Transitions": [{"Days": 30, "StorageClass": "STANDARD_IA"}]}, False),
        ({"Status": "Disabled"}, False),
        ({"Filter": {"Prefix": "langgraph-logs/"}}, False),
        ({"Filter": {"Tag": {"Key": "temporary", "Value": "yes"}}}, False),
        ({"Expiration": {"ExpiredObjectDeleteMarker": True}}, False),
    ],
)
def test_which_rules_endanger_live_objects(change, dangerous):
    assert endangers(THEIRS | {"Filter": {}} | change, "langgraph") is dangerous
