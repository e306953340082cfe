import pytest

from langgraph_dynamodb import DynamoDBSaver
from tests.support import postgres
from tests.support.world import World
from tests.transfer.support import table_in


@pytest.fixture
def saver(world):
    return DynamoDBSaver(**world.options(), owner_key="user")


@pytest.fixture
def other_world(backend, world):
    made = World(backend)
    made.clock.advance(world.clock.time() - made.clock.time())
    yield made
    made.close()


@pytest.fixture
def old_table(world):
    with table_in(world, "PK", "SK") as name:
        yield name


@pytest.fixture(scope="session")
def dsn():
    with postgres.postgres() as running:
        yield running
