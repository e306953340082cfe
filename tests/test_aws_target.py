import subprocess

import pytest

from tests.support import emulator
from tests.support.world import Backend


@pytest.mark.slow
def test_the_opt_in_suite_passes_on_an_emulator_and_leaves_nothing():
    with emulator.ministack() as endpoint:
        environment = emulator.isolated_environment(endpoint)
        run = subprocess.run(
            ["make", "test-aws"], cwd=emulator.ROOT, env=environment, capture_output=True, text=True
        )
        assert run.returncode == 0, run.stdout[-4000:]
        backend = Backend(endpoint)
        assert backend.dynamodb.list_tables()["TableNames"] == backend.s3.list_buckets()["Buckets"] == []
