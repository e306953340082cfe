from collections import Counter

import pytest


@pytest.fixture(autouse=True)
def uncounted(no_cover):
    """These tests switch greenlets, and coverage's greenlet mode can hang Python 3.11 when a thread ends."""


@pytest.fixture
def tally(record_property):
    """Counts what a test tried. The totals are printed after the run."""
    counts = Counter()
    yield counts
    record_property("tally", dict(counts))


def pytest_terminal_summary(terminalreporter):
    totals = Counter()
    for report in terminalreporter.stats.get("", ()):
        if report.when == "teardown":
            totals.update(dict(report.user_properties).get("tally", {}))
    if totals:
        terminalreporter.section("tried")
        for name, count in sorted(totals.items()):
            terminalreporter.line(f"{count:>9,} {name}")
