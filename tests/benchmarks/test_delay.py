import boto3

from benchmarks.delay import Delay
from benchmarks.sides import Peer


def test_reads_are_remembered_until_a_write_and_echoed_writes_go_nowhere(ministack):
    side = Peer(ministack)
    side.create()
    key = {"PK": {"S": "p"}, "SK": {"S": "a"}}

    def put(client, value):
        client.put_item(TableName=side.table, Item=key | {"v": {"S": value}})

    def get(client):
        return client.get_item(TableName=side.table, Key=key)["Item"]["v"]["S"]

    with Delay(ministack) as delay:
        direct, delayed = (boto3.client("dynamodb", endpoint_url=url) for url in (ministack, delay.endpoint))
        put(delayed, "first")
        assert get(delayed) == "first"
        put(direct, "unseen")
        assert get(delayed) == "first"
        put(delayed, "second")
        assert get(delayed) == "second"

        with delay.echo():
            with delay.rehearsal():
                put(delayed, "rehearsed")
            put(delayed, "echoed")
        assert get(direct) == "rehearsed"
