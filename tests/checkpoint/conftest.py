import pytest

from langgraph_dynamodb import DynamoDBSaver


@pytest.fixture
def new_saver(world):
    """Makes a saver that remembers nothing, as in another process."""
    return lambda **options: DynamoDBSaver(**world.options(**options))


@pytest.fixture
def saver(new_saver):
    return new_saver()
