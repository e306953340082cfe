"""`make soak` runs the same tests as `make test`, with far more schedules."""

import os

SOAK = bool(os.environ.get("SOAK"))


def scaled(quick, soak):
    return soak if SOAK else quick
