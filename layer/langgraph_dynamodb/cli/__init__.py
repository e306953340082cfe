"""The `langgraph-dynamodb` command. Commands import what they need when they run, so `--help` is quick."""

import sys
from importlib.util import find_spec

_INSTALL = (
    "langgraph-dynamodb: the command needs the [cli] extra. Install the package again with it:\n"
    '  pip install ".[cli]"                                  # in a checkout\n'
    '  pip install "langgraph-dynamodb[cli] @ git+<its URL>"'
)


def main() -> None:
    if not (find_spec("typer") and find_spec("rich")):
        sys.exit(_INSTALL)
    from .app import app

    app(prog_name="langgraph-dynamodb")
