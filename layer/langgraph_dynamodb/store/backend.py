"""What a vector database must do to serve the store's semantic search."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, Protocol

from ..errors import invalid

MAX_PATH = 8
"""The most steps in an entry's path."""


class VectorEntry(NamedTuple):
    """One vector of one item."""

    id: str
    """Printable text of under 1,024 bytes. It covers the vector's content, so an entry never changes."""
    path: tuple[str, ...]
    """Where the entry is: 2 to `MAX_PATH` short hex tokens, each of which also covers those before it."""
    vector: Sequence[float]
    """Of length 1, to float16's precision."""


class VectorMatch(NamedTuple):
    id: str
    score: float


class VectorBackend(Protocol):
    """A copy of the table's vectors that finds near ones quickly. Several threads may call it at once.

    More members are used if present: `max_results`, the largest `limit` that `query` takes; `identity`, text
    that tells this index from others of its class; and the two methods of `ListableVectorBackend`.
    """

    @property
    def scores(self) -> Literal["relevance", "distance"]:
        """Whether a higher score (relevance) or a lower one (distance) is the better match."""

    def upsert(self, entries: Sequence[VectorEntry]) -> None:
        """Store any number of entries with distinct ids. Storing one again is harmless."""

    def query(self, vector: Sequence[float], prefix: tuple[str, ...], limit: int) -> Sequence[VectorMatch]:
        """The `limit` entries nearest by cosine whose path starts with `prefix`, in any order.

        `prefix[-1] in entry.path` is the same test. A prefix of one step spans a whole table; a backend
        that cannot search that widely returns nothing.
        """

    def delete(self, ids: Sequence[str]) -> None:
        """Remove any number of entries. An unknown id is not an error."""


class ListableVectorBackend(VectorBackend, Protocol):
    """A backend that reconciliation can compare with the table."""

    def existing(self, ids: Sequence[str]) -> set[str]:
        """Which of these ids are stored. Without it, reconciliation writes every entry again."""

    def list_ids(self, cursor: Any, segment: tuple[int, int]) -> tuple[list[str], Any]:
        """One page of ids, and a JSON value that gets the next, or `None`. The first `cursor` is `None`.

        `segment` is (number, total), and the segments together list each id once. Without this method,
        reconciliation cannot remove entries.
        """


def nearest_first(
    backend: VectorBackend, vector: Sequence[float], prefix: tuple[str, ...], limit: int
) -> list[str]:
    """The ids of a backend's matches, best first by the kind of score that it declares."""
    matches = backend.query(vector, prefix, limit)
    ordered = sorted(matches, key=lambda match: match[1], reverse=backend.scores == "relevance")
    return [entry_id for entry_id, _ in ordered]


def require_backend(backend: Any) -> None:
    for method in ("upsert", "query", "delete"):
        if not callable(getattr(backend, method, None)):
            raise invalid("vector_backend", f"has no {method}() method; see VectorBackend")
    if getattr(backend, "scores", None) not in ("relevance", "distance"):
        raise invalid("vector_backend", 'must declare scores = "relevance" or scores = "distance"')
