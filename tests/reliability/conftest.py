from collections import Counter

import pytest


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
