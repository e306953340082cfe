"""The tests that every vector backend must pass. Subclass them in a pytest module of your own:

    class TestMyBackend(VectorBackendContract):
        @pytest.fixture
        def vector_backend(self):
            return MyBackend(dims=self.dims)

Each test writes under ids and paths of its own, so the tests can share one scratch index.
"""

import json
import math
import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from unittest import SkipTest

from ..storage import keys
from .backend import MAX_PATH, VectorBackend, VectorEntry, nearest_first, require_backend


class VectorBackendContract:
    dims = 8
    """The dimensions of the backend under test; at least 2."""
    settle_seconds = 0.0
    """How long an eventually consistent backend may take to show a write."""
    bulk = 520
    """How many entries the test of large batches writes."""

    def setup_method(self) -> None:
        self._table = os.urandom(8).hex()

    def test_declares_its_scores(self, vector_backend: VectorBackend) -> None:
        require_backend(vector_backend)

    def test_finds_the_nearest_and_scores_them_as_declared(self, vector_backend: VectorBackend) -> None:
        entries = [self._entry(f"k{step}", "a", angle=step / 4) for step in range(6)]
        vector_backend.upsert(entries[::-1])
        self._expect(lambda: self._nearest(vector_backend, "a", limit=3), [entry.id for entry in entries[:3]])

    def test_a_prefix_matches_whole_steps_at_every_depth(self, vector_backend: VectorBackend) -> None:
        deepest = "abcdefghij"[: MAX_PATH - 1]
        chain = [self._entry("k", deepest[:depth], angle=depth / 4) for depth in range(1, MAX_PATH)]
        vector_backend.upsert([*chain, self._entry("k", "z")])
        self._expect(
            lambda: [self._nearest(vector_backend, deepest[:depth]) for depth in range(1, MAX_PATH)],
            [[entry.id for entry in chain[skipped:]] for skipped in range(len(chain))],
        )

    def test_nearer_entries_of_another_tenant_never_crowd_a_page(self, vector_backend: VectorBackend) -> None:
        ours = self._entry("k", "ab", angle=2)
        vector_backend.upsert([ours, *(self._entry(f"k{n}", "ac", angle=n / 100) for n in range(30))])
        self._expect(lambda: self._nearest(vector_backend, "ab", limit=1), [ours.id])
        self._expect(lambda: self._nearest(vector_backend, "ad"), [])

    def test_a_whole_table_is_searched_fully_or_not_at_all(self, vector_backend: VectorBackend) -> None:
        entries = [self._entry("k", "a"), self._entry("k", "b", angle=1)]
        vector_backend.upsert(entries)
        ids = [entry.id for entry in entries]
        self._expect(lambda: self._nearest(vector_backend, "") or ids, ids)

    def test_writes_can_be_repeated(self, vector_backend: VectorBackend) -> None:
        kept, gone = self._entry("kept", "a"), self._entry("gone", "a")
        for _ in range(2):
            vector_backend.upsert([kept, gone])
        for _ in range(2):
            vector_backend.delete([gone.id, self._entry("never written", "a").id])
        self._expect(lambda: self._nearest(vector_backend, "a"), [kept.id])

    def test_ids_are_kept_exactly(self, vector_backend: VectorBackend) -> None:
        names = ["K", "k", "'); --", "%s {0} \\ %", "é漢😀", "x" * 800]
        entries = [self._entry(name, "a", angle=step / 4) for step, name in enumerate(names)]
        vector_backend.upsert(entries)
        self._expect(lambda: self._nearest(vector_backend, "a"), [entry.id for entry in entries])

    def test_takes_large_batches(self, vector_backend: VectorBackend) -> None:
        entries = [self._entry(f"k{n}", "a", angle=n / self.bulk) for n in range(self.bulk)]
        vector_backend.upsert(entries)
        limit = min(getattr(vector_backend, "max_results", 150), 150, self.bulk)
        self._expect(lambda: len(set(self._nearest(vector_backend, "a", limit=limit))), limit)
        vector_backend.delete([entry.id for entry in entries[:-1]])
        self._expect(lambda: self._nearest(vector_backend, "a"), [entries[-1].id])

    def test_takes_calls_from_several_threads(self, vector_backend: VectorBackend) -> None:
        entries = [self._entry(f"k{step}", "a", angle=step / 4) for step in range(8)]
        with ThreadPoolExecutor(len(entries)) as threads:
            list(threads.map(lambda entry: vector_backend.upsert([entry]), entries))
        self._expect(lambda: self._nearest(vector_backend, "a"), [entry.id for entry in entries])

    def test_tells_which_ids_exist(self, vector_backend: VectorBackend) -> None:
        existing = _optional(vector_backend, "existing")
        entries = [self._entry(f"k{n}", "a") for n in range(120)]
        vector_backend.upsert(entries[::20])
        self._expect(lambda: existing([entry.id for entry in entries]), {entry.id for entry in entries[::20]})

    def test_segments_list_each_id_once(self, vector_backend: VectorBackend) -> None:
        list_ids = _optional(vector_backend, "list_ids")
        entries = [self._entry(f"k{n}", "abcde"[n % 5]) for n in range(25)]
        vector_backend.upsert(entries)

        def listed(total: int) -> list[str]:
            found: list[str] = []
            for number in range(total):
                ids, cursor = list_ids(None, (number, total))
                found += ids
                while cursor is not None:
                    ids, cursor = list_ids(json.loads(json.dumps(cursor)), (number, total))
                    found += ids
            return sorted(name for name in found if name.endswith(self._table))

        self._expect(lambda: [listed(1), listed(20)], [sorted(entry.id for entry in entries)] * 2)

    def _path(self, labels: str) -> tuple[str, ...]:
        """The path of a namespace with one label for each letter."""
        return tuple(keys.digest(self._table + labels[:depth]) for depth in range(len(labels) + 1))

    def _vector(self, angle: float) -> Sequence[float]:
        return [math.cos(angle), math.sin(angle), *[0.0] * (self.dims - 2)]

    def _entry(self, name: str, labels: str, angle: float = 0) -> VectorEntry:
        return VectorEntry(
            f"{'#'.join(labels)}##{name}#{self._table}", self._path(labels), self._vector(angle)
        )

    def _nearest(self, backend: VectorBackend, labels: str, limit: int = 10) -> list[str]:
        return nearest_first(backend, self._vector(0), self._path(labels), limit)

    def _expect(self, observe: Callable[[], object], expected: object) -> None:
        give_up = time.monotonic() + self.settle_seconds
        while (observed := observe()) != expected:
            if time.monotonic() >= give_up:
                raise AssertionError(f"expected {expected!r}, but the backend gave {observed!r}")
            time.sleep(self.settle_seconds / 20)


def _optional(backend: VectorBackend, method: str) -> Any:
    if not hasattr(backend, method):
        raise SkipTest(f"the backend has no {method}(), which is optional")
    return getattr(backend, method)
