"""One cold start under the real Lambda runtime client, with the runtime API served on loopback."""

import json
import os
import queue
import subprocess
import tempfile
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tests.support import loopback

_TIMEOUT_SECONDS = 120


@dataclass(frozen=True)
class Function:
    handler: str
    path: Sequence[Path]
    """In Lambda's order: the function's files, its layer, the runtime's libraries."""
    event: Callable[[], Any]
    settings: Mapping[str, str] = field(default_factory=dict)


def cold_start(python: str, function: Function) -> float:
    """Milliseconds of CPU, in all threads, from starting the interpreter to its first response."""
    posts: queue.Queue[tuple[str, bytes]] = queue.Queue()
    events: queue.Queue[Any] = queue.Queue()
    events.put(function.event())

    def runtime_api(path: str, body: bytes) -> tuple[Any, dict[str, str]]:
        if not path.endswith("/next"):
            posts.put((path, body))
            return {}, {}
        return events.get(), {
            "Lambda-Runtime-Aws-Request-Id": str(uuid.uuid4()),
            "Lambda-Runtime-Deadline-Ms": str(int(1000 * (time.time() + _TIMEOUT_SECONDS))),
            "Lambda-Runtime-Invoked-Function-Arn": "arn:aws:lambda:us-east-1:123456789012:function:bench",
        }

    with loopback.serve(runtime_api) as url, tempfile.TemporaryFile("w+") as log:
        environment = {
            **os.environ,
            **function.settings,
            "AWS_LAMBDA_RUNTIME_API": url.removeprefix("http://"),
            "AWS_LAMBDA_FUNCTION_NAME": "bench",
            "PYTHONPATH": os.pathsep.join(map(str, function.path)),
        }
        # -B keeps the files read-only even for root; -S and -P hide this machine's own packages.
        command = [python, "-B", "-S", "-P", "-m", "awslambdaric", function.handler]
        process = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
        try:
            path, body = posts.get(timeout=_TIMEOUT_SECONDS)
        except queue.Empty:
            path, body = "", b"no response"
        finally:
            process.kill()
            _, process.returncode, used = os.wait4(process.pid, 0)
            events.put(None)
        if not path.endswith("/response"):
            log.seek(0)
            raise RuntimeError(f"{function.handler} failed: {json.dumps(body.decode())}\n{log.read()}")
    return 1000 * (used.ru_utime + used.ru_stime)
