import json

import pytest

from langgraph_dynamodb import ErrorCode, IndexOptions, create_table
from langgraph_dynamodb.storage.schema import key_schema
from tests.support.world import aws_error, code_of, response


@pytest.fixture
def bare_table(world):
    """Makes another application's table, with no indexes."""
    name = f"{world.table}-bare"

    def make(partition="PK", ttl=None):
        attributes = [{"AttributeName": key, "AttributeType": "S"} for key in (partition, "SK")]
        world.dynamodb.create_table(
            TableName=name,
            KeySchema=key_schema(partition, "SK"),
            AttributeDefinitions=attributes,
            BillingMode="PAY_PER_REQUEST",
        )
        world.dynamodb.get_waiter("table_exists").wait(
            TableName=name, WaiterConfig={"Delay": 1, "MaxAttempts": 99}
        )
        if ttl:
            specification = {"Enabled": True, "AttributeName": ttl}
            world.dynamodb.update_time_to_live(TableName=name, TimeToLiveSpecification=specification)
        return name

    yield make
    world.dynamodb.delete_table(TableName=name)


def test_creating_again_changes_nothing(world):
    create_table(world.table, connection=world.connection)
    assert world.operations() == ["CreateTable", "DescribeTable", "DescribeTimeToLive"]


def test_existing_table_gets_the_indexes_and_ttl(world, bare_table):
    name = bare_table()
    create_table(name, indexes=IndexOptions(recency="recent", owner="owned"), connection=world.connection)
    indexes = world.dynamodb.describe_table(TableName=name)["Table"]["GlobalSecondaryIndexes"]
    assert {index["IndexName"] for index in indexes} == {"recent", "owned"}
    assert (
        world.dynamodb.describe_time_to_live(TableName=name)["TimeToLiveDescription"]["AttributeName"]
        == "ttl"
    )


@pytest.mark.parametrize("shape", [{"partition": "id"}, {"ttl": "expires"}])
def test_table_of_another_shape_is_refused_unchanged(world, bare_table, shape):
    assert code_of(create_table, bare_table(**shape), connection=world.connection) is ErrorCode.CONFLICT
    assert not [operation for operation in world.operations() if operation.startswith("Update")]


def test_index_of_another_shape_is_refused(world):
    swapped = IndexOptions(recency="gsi2", owner="gsi1")
    assert (
        code_of(create_table, world.table, indexes=swapped, connection=world.connection) is ErrorCode.CONFLICT
    )


def test_waits_until_the_table_is_known_and_active(world):
    def creating(request, deliver):
        if request.operation != "DescribeTable" or len(world.requests) > 3:
            return deliver()
        if len(world.requests) == 2:
            return aws_error(request, "ResourceNotFoundException")
        table = json.loads(deliver().content)["Table"]
        return response(200, {"Table": table | {"TableStatus": "CREATING"}})

    world.interfere = creating
    create_table(world.table, connection=world.connection)
    assert world.operations().count("DescribeTable") == 3


@pytest.mark.parametrize("applied", [True, False])
def test_refusal_to_enable_ttl_matters_only_if_it_is_off(world, bare_table, applied):
    def refuse(request, deliver):
        if request.operation != "UpdateTimeToLive":
            return deliver()
        if applied:
            deliver()
        return aws_error(request, "ValidationException")

    world.interfere, name = refuse, bare_table()
    if applied:
        assert create_table(name, connection=world.connection) is None
    else:
        assert code_of(create_table, name, connection=world.connection) is ErrorCode.REJECTED
