import pytest

from langgraph_dynamodb import DynamoDBStore


@pytest.fixture
def make(world):
    return lambda **options: DynamoDBStore(**world.options(**options))


@pytest.fixture
def store(make):
    return make()
