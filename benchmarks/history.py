"""The chat history's targets."""

from collections.abc import Iterator

from .meter import metered
from .prose import Prose
from .report import Row, Table
from .sides import Ours
from .workloads import transcript


def run(endpoint: str) -> Iterator[Table]:
    messages = transcript(Prose(), 10_000, 400)
    with metered(endpoint) as meter:
        side = Ours(meter.endpoint)
        side.create()
        history = side.history()
        for start in range(0, 9_900, 100):
            history.add_messages("session", messages[start : start + 100])
        # One row for each of the newest messages is the worst case for reading them.
        for message in messages[9_900:-1]:
            history.add_message("session", message)
        append = meter.cost_of(lambda: history.add_message("session", messages[-1]))
        found = []
        newest = meter.cost_of(lambda: found.extend(side.history().get_messages("session", limit=20)))
    assert found == messages[-20:]
    yield Table(
        "A session of 10,000 messages",
        [
            Row("Append, warm", "requests", append.requests, limit=1),
            Row("Append, warm", "write units", append.write_units),
            Row("The newest 20, on a new adapter", "requests", newest.requests, limit=2),
            Row("The newest 20, on a new adapter", "read units", newest.read_units),
        ],
    )
