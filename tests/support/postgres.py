"""A real Postgres with pgvector on loopback. `make postgres` installs it."""

import contextlib
import os
import pwd
import secrets
import shutil
import signal
import stat
import subprocess
import tempfile
import time
from pathlib import Path

import psycopg
import pytest

from tests.support.emulator import ROOT, free_port

HOME = ROOT / ".tools/postgres"


def require_installed(path, target):
    """Skip a test whose tool is missing, except in CI, where nothing may go untested."""
    if not path.exists():
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop(f"{path.relative_to(ROOT)} is not installed; run `make {target}`")


@contextlib.contextmanager
def postgres():
    """Run an empty server, and yield its superuser's DSN."""
    require_installed(HOME / "bin/postgres", "postgres")
    port, password = free_port(), secrets.token_hex(16)
    with tempfile.TemporaryDirectory() as folder, open(f"{folder}/log", "w") as log:
        Path(folder, "password").write_text(password)
        options = {"cwd": folder, "stdout": log, "stderr": log, "env": {"LC_ALL": "C"}}
        home = HOME
        if os.geteuid() == 0:  # Postgres refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            for path in (folder, f"{folder}/password"):
                shutil.chown(path, nobody.pw_uid, nobody.pw_gid)
            options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            if not all(parent.stat().st_mode & stat.S_IXOTH for parent in HOME.parents):
                home = shutil.copytree(HOME, Path(folder, "home"), symlinks=True)  # The checkout is private.
        create = ["-D", "data", "-U", "postgres", "-E", "UTF8", "-A", "scram-sha-256", "--pwfile=password"]
        if subprocess.run([home / "bin/initdb", *create, "--no-sync"], timeout=120, **options).returncode:
            raise RuntimeError(f"initdb failed:\n{Path(log.name).read_text()}")
        serve = ["-D", "data", "-h", "127.0.0.1", "-p", str(port), "-k", "", "-F"]
        server = subprocess.Popen([home / "bin/postgres", *serve], **options)
        try:
            dsn = f"postgresql://postgres:{password}@127.0.0.1:{port}/postgres"
            _wait_for(dsn, server, Path(log.name))
            yield dsn
        finally:
            server.send_signal(signal.SIGINT)  # A fast shutdown, which does not wait for clients.
            server.wait()


def _wait_for(dsn, server, log):
    give_up = time.monotonic() + 60
    while server.poll() is None and time.monotonic() < give_up:
        with contextlib.suppress(psycopg.OperationalError), psycopg.connect(dsn, connect_timeout=2):
            return
        time.sleep(0.05)
    raise RuntimeError(f"Postgres did not start:\n{log.read_text()}")
