"""Amazon S3 Vectors as a vector backend."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, TypeVar

from ...aws.pool import chunks
from ...errors import invalid
from ...storage.engine import Storage
from ..backend import VectorEntry, VectorMatch
from .bound import UsesStorage

T = TypeVar("T")

# S3 Vectors' limits for one request. A put takes 500 vectors too, but only 20 MiB: 200 of 4,096 numbers.
_MAX_PUT, _MAX_DELETE, _MAX_GET, _MAX_LIST = 200, 500, 100, 1000
_MAX_SEGMENTS = 16
# An index takes 2,500 vectors a second, so more requests at once would only be throttled.
_AT_ONCE = 4
_PATH = "path"


class S3VectorsBackend(UsesStorage):
    """An existing float32, cosine index of an S3 vector bucket.

    Args:
        bucket: The vector bucket's name.
        index: The index's name.
        storage: Whose connection and retries to use; by default the store's.
    """

    scores: Literal["distance"] = "distance"
    max_results = 10_000

    def __init__(self, bucket: str, index: str, *, storage: Storage | None = None) -> None:
        super().__init__(storage)
        for field, name in (("bucket", bucket), ("index", index)):
            if not isinstance(name, str) or not 3 <= len(name) <= 63:
                raise invalid(field, "must be an S3 Vectors name of 3 to 63 characters, not an ARN")
        self._index = {"vectorBucketName": bucket, "indexName": index}
        self.identity = f"{bucket}/{index}"

    def upsert(self, entries: Sequence[VectorEntry]) -> None:
        described = (
            {"key": entry.id, "data": {"float32": list(entry.vector)}, "metadata": {_PATH: list(entry.path)}}
            for entry in entries
        )
        self._in_batches("PutVectors", "vectors", described, _MAX_PUT)

    def query(self, vector: Sequence[float], prefix: tuple[str, ...], limit: int) -> list[VectorMatch]:
        params = {
            "queryVector": {"float32": list(vector)},
            "topK": limit,
            "filter": {_PATH: {"$eq": prefix[-1]}},  # On a list, `$eq` matches any element.
            "returnDistance": True,
        }
        matches: list[VectorMatch] = []
        while True:
            page = self._send("QueryVectors", **params)
            matches += (VectorMatch(found["key"], found["distance"]) for found in page["vectors"])
            if not page.get("nextToken"):
                return matches
            params["nextToken"] = page["nextToken"]

    def delete(self, ids: Sequence[str]) -> None:
        self._in_batches("DeleteVectors", "keys", ids, _MAX_DELETE)

    def existing(self, ids: Sequence[str]) -> set[str]:
        pages = self._in_batches("GetVectors", "keys", ids, _MAX_GET)
        return {found["key"] for page in pages for found in page["vectors"]}

    def list_ids(self, cursor: Any, segment: tuple[int, int]) -> tuple[list[str], Any]:
        number, total = segment
        if number >= _MAX_SEGMENTS:
            return [], None
        params = {"segmentIndex": number, "segmentCount": min(total, _MAX_SEGMENTS), "maxResults": _MAX_LIST}
        page = self._send("ListVectors", **params, **({"nextToken": cursor} if cursor else {}))
        return [found["key"] for found in page["vectors"]], page.get("nextToken") or None

    def _in_batches(self, operation: str, name: str, members: Iterable[T], size: int) -> list[Any]:
        return self.storage.pool.map(
            lambda batch: self._send(operation, **{name: batch}), chunks(members, size), _AT_ONCE
        )

    def _send(self, operation: str, **params: Any) -> Any:
        return self.storage.requester.send("s3vectors", operation, self._index | params)
