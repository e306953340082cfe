"""The meter against costs worked out from DynamoDB's documented rules."""

import uuid

import boto3
import pytest
from botocore.exceptions import ClientError

from benchmarks.capacity import Cost, Index, item_size
from benchmarks.meter import metered
from benchmarks.sides import Ours


@pytest.fixture(scope="module")
def meter(ministack):
    with metered(ministack) as made:
        yield made


@pytest.fixture(scope="module")
def dynamodb(meter):
    return boto3.client("dynamodb", endpoint_url=meter.endpoint)


@pytest.fixture
def table(ministack, dynamodb):
    side = Ours(ministack, f"meter-{uuid.uuid4().hex}")
    side.create()
    yield side.table
    dynamodb.delete_table(TableName=side.table)


def key(sk="a"):
    return {"PK": {"S": "p"}, "SK": {"S": sk}}


def item(size, sk="a", position=None):
    """Exactly `size` bytes, and in one index if it has a position."""
    row = key(sk) | ({"gsi1pk": {"S": "0"}, "gsi1sk": {"S": position}} if position else {})
    used = sum(len(name) + len(value["S"]) for name, value in row.items())
    return row | {"v": {"B": bytes(size - used - 1)}}


def refused(call, **params):
    def attempt():
        with pytest.raises(ClientError, match=r"ConditionalCheckFailed|TransactionCanceled"):
            call(**params)

    return attempt


@pytest.mark.parametrize(
    ("value", "size"),
    [
        ({"S": "é€"}, 5),
        ({"B": "AAAAAA=="}, 4),
        ({"N": "12345"}, 4),
        ({"N": "0.001200"}, 2),
        ({"BOOL": True}, 1),
        ({"NULL": True}, 1),
        ({"L": [{"S": "ab"}, {"N": "1"}]}, 9),
        ({"M": {"key": {"S": "ab"}}}, 9),
        ({"SS": ["ab", "c"]}, 3),
    ],
)
def test_an_item_is_its_names_and_values(value, size):
    assert item_size({"name": value}) == 4 + size


def test_a_write_pays_for_the_larger_version_by_started_kilobyte(meter, dynamodb, table):
    def put(size):
        return meter.cost_of(lambda: dynamodb.put_item(TableName=table, Item=item(size))).write_units

    def delete():
        return meter.cost_of(lambda: dynamodb.delete_item(TableName=table, Key=key())).write_units

    assert [put(1024), put(1025), put(5000), put(20), put(3072)] == [1, 2, 5, 5, 3]
    update = {"UpdateExpression": "SET n = :n", "ExpressionAttributeValues": {":n": {"N": "1"}}}
    assert meter.cost_of(lambda: dynamodb.update_item(TableName=table, Key=key(), **update)).write_units == 4
    assert [delete(), delete()] == [4, 1]


def test_an_index_pays_once_for_an_entry_and_twice_for_a_move(meter, dynamodb, table):
    def put(size, position):
        row = item(size, position=position)
        return meter.cost_of(lambda: dynamodb.put_item(TableName=table, Item=row)).write_units

    enters, same, changes, moves, leaves = (
        put(2000, "1"),
        put(2000, "1"),
        put(2001, "1"),
        put(2001, "2"),
        put(99, None),
    )
    assert (enters, same, changes, moves, leaves) == (4, 2, 4, 6, 4)


def test_an_index_ignores_what_it_does_not_project():
    index = Index(("g",), frozenset({"PK", "g"}))
    row = {"PK": {"S": "p"}, "g": {"S": "1"}, "v": {"S": "x" * 5000}}
    assert index.write_units(None, row) == 1
    assert index.write_units(row, row | {"v": {"S": "y"}}) == 0


def test_a_failed_condition_pays_for_the_larger_item_and_no_index(meter, dynamodb, table):
    dynamodb.put_item(TableName=table, Item=item(3000))
    for size, units in ((100, 3), (7000, 7)):
        params = {"Item": item(size, position="1"), "ConditionExpression": "attribute_not_exists(PK)"}
        assert meter.cost_of(refused(dynamodb.put_item, TableName=table, **params)).write_units == units


def test_a_transaction_pays_twice_even_when_cancelled(meter, dynamodb, table):
    dynamodb.put_item(TableName=table, Item=item(3000, "b"))

    def actions(condition):
        return [
            {"Put": {"TableName": table, "Item": item(2000, position="1")}},
            {"ConditionCheck": {"TableName": table, "Key": key("b"), "ConditionExpression": condition}},
        ]

    cancelled = refused(dynamodb.transact_write_items, TransactItems=actions("attribute_not_exists(PK)"))
    assert meter.cost_of(cancelled).write_units == 2 * (2 + 3)
    cost = meter.cost_of(lambda: dynamodb.transact_write_items(TransactItems=actions("attribute_exists(PK)")))
    assert (cost.requests, cost.write_units) == (1, 2 * (2 + 3) + 2)


def test_batches_round_each_item_and_a_page_rounds_once(meter, dynamodb, table):
    puts = [{"PutRequest": {"Item": item(1500, sk)}} for sk in "abc"]
    assert meter.cost_of(lambda: dynamodb.batch_write_item(RequestItems={table: puts})).write_units == 6
    gets = {table: {"Keys": [key(sk) for sk in "abcz"], "ConsistentRead": True}}
    assert meter.cost_of(lambda: dynamodb.batch_get_item(RequestItems=gets)).read_units == 4
    assert meter.cost_of(lambda: dynamodb.scan(TableName=table, ConsistentRead=True)).read_units == 2
    assert meter.cost_of(lambda: dynamodb.scan(TableName=table)).read_units == 1


def test_filters_and_projections_save_nothing(meter, dynamodb, table):
    for sk in "abc":
        dynamodb.put_item(TableName=table, Item=item(4097, sk))
    narrow = {"TableName": table, "ProjectionExpression": "SK", "ConsistentRead": True}
    assert meter.cost_of(lambda: dynamodb.get_item(Key=key(), **narrow)).read_units == 2
    query = {
        "KeyConditionExpression": "PK = :p",
        "FilterExpression": "#v = :other",
        "ExpressionAttributeNames": {"#v": "v"},
        "ExpressionAttributeValues": {":p": {"S": "p"}, ":other": {"S": "x"}},
    }
    assert meter.cost_of(lambda: dynamodb.query(Limit=2, **query, **narrow)).read_units == 3


def test_s3_requests_bytes_and_storage(meter, dynamodb, table):
    s3 = boto3.client("s3", endpoint_url=meter.endpoint)

    def work():
        for name in "ab":
            s3.put_object(Bucket=table, Key=name, Body=bytes(5000))
        assert s3.get_object(Bucket=table, Key="a")["Body"].read() == bytes(5000)
        s3.head_object(Bucket=table, Key="a")
        s3.list_objects_v2(Bucket=table)
        s3.delete_object(Bucket=table, Key="a")

    assert meter.stored_bytes(table, table) == 0
    assert meter.cost_of(work) == Cost(requests=6, s3_puts=3, s3_gets=2, bytes_sent=10_000)
    absent = {"Objects": [{"Key": "c"}]}
    assert sum(meter.cost_of(lambda: s3.delete_objects(Bucket=table, Delete=absent)).per_million()) == 0
    dynamodb.put_item(TableName=table, Item=item(300, position="1"))
    assert meter.stored_bytes(table, table) == 5000 + 2 * (300 + 100)


def test_dollars():
    assert Cost(read_units=8, write_units=8, s3_puts=1, s3_gets=5).per_million() == (1, 5, 7)
