import pytest

from langgraph_dynamodb import DynamoDBChatMessageHistory


@pytest.fixture
def make(world):
    """Makes adapters on the world's table. Each has a cache of its own, as another process would."""
    return lambda **options: DynamoDBChatMessageHistory(**world.options(**options))


@pytest.fixture
def history(make):
    return make()
