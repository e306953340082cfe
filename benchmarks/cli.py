"""The time of the command line, from starting the interpreter to its exit."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from langgraph_dynamodb.storage.options import BUCKET_VARIABLE, TABLE_VARIABLE

from . import calls
from .delay import Delay
from .report import Row, Table
from .sides import Ours
from .timing import clocked

_PROGRAM = Path(sys.executable).with_name("langgraph-dynamodb")


def run(endpoint: str) -> Iterator[Table]:
    with Delay(endpoint) as delay, tempfile.TemporaryDirectory() as folder:
        rows = [row for size in calls.SIZES for row in _commands(delay, size, f"{folder}/{size.name}.jsonl")]
    yield Table("Commands", rows)


def _commands(delay: Delay, size: calls.Size, file: str) -> Iterator[Row]:
    full, empty = Ours(delay.endpoint), Ours(delay.endpoint)
    with delay.rehearsal():
        full.create()
        empty.create()
        data = calls.Data(full, size)
        thread = calls.thread(data)["configurable"]["thread_id"]
        session, namespace = calls.session(data), ".".join(calls.namespace(data))
    for side, command, *arguments in (
        (full, "--help"),
        (full, "threads list"),
        (full, "threads show", thread),
        (full, "threads tree", thread),
        (full, "sessions show", session),
        (full, "store list", namespace),
        (full, "verify"),
        (full, "sweep --dry-run"),
        (full, "export", file),
        (empty, "import", file),
        (full, "threads delete", thread, "--yes"),
    ):
        line = [_PROGRAM, *command.split(), *arguments]
        environment = os.environ | {
            "AWS_ENDPOINT_URL": side.endpoint,
            TABLE_VARIABLE: side.table,
            BUCKET_VARIABLE: side.table,
        }
        sample = clocked(
            partial(subprocess.run, line, env=environment, stdout=subprocess.DEVNULL, check=True)
        )
        yield Row(f"`{command}`", "ms", sample.ms, column=size.name.capitalize())
