import os

import pytest

from tests.support import emulator, network
from tests.support.world import Backend, World


def pytest_addoption(parser):
    parser.addoption(
        "--backend",
        choices=["moto", "ministack", "aws"],
        default="moto",
        help="where the `world` fixture lives; aws uses the caller's own account and settings",
    )


def pytest_configure(config):
    if config.getoption("--backend") != "aws":
        isolated = emulator.isolated_environment()
        os.environ.clear()
        os.environ.update(isolated)
        network.refuse_the_outside()


@pytest.fixture(scope="session")
def ministack():
    """The endpoint of an emulator whose transactions and tokens behave under threads and processes."""
    with emulator.ministack() as endpoint:
        yield endpoint


@pytest.fixture(scope="session")
def ministack_backend(ministack):
    return Backend(ministack)


@pytest.fixture(scope="session")
def backend(request):
    choice = request.config.getoption("--backend")
    if choice == "ministack":
        return request.getfixturevalue("ministack_backend")
    return Backend(in_process=choice == "moto")


@pytest.fixture
def world(backend):
    made = World(backend)
    yield made
    made.close()


@pytest.fixture
def live_world(ministack_backend):
    """A world on ministack, for races, other processes and large tables."""
    made = World(ministack_backend)
    yield made
    made.close()
