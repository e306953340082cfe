"""The table's vectors as a backend holds them: their ids and paths, and copying changes across.

An entry's id covers its row and its content. So no writer can overwrite a newer vector with an older one,
and an entry is either exactly right or no longer wanted.
"""

import logging
import re
from collections.abc import Collection, Iterable, Sequence

from ..aws.items import Key, Row
from ..errors import DynamoDBLangGraphError
from ..storage import keys
from ..storage.engine import RowChanged, Storage
from . import layout, vectors
from .backend import MAX_PATH, VectorBackend, VectorEntry, require_backend
from .backends.bound import UsesStorage
from .layout import Namespace

logger = logging.getLogger(__name__)


def failure_name(error: Exception) -> str:
    """A backend's failure for the log. A foreign error's message could hold anything."""
    return str(error) if isinstance(error, DynamoDBLangGraphError) else type(error).__name__


class Mirror:
    def __init__(self, storage: Storage, backend: VectorBackend) -> None:
        require_backend(backend)
        self.storage = storage
        self.backend = backend.on(storage) if isinstance(backend, UsesStorage) else backend
        # Tables that share a backend neither match nor collect each other's entries.
        self._table = keys.digest(storage.table.name.rpartition("/")[2], 16)
        self._id = re.compile(f"([^#]+)#(.+)#{self._table}[0-9a-f]{{16}}")

    def path(self, namespace: Namespace) -> tuple[str, ...]:
        steps = [self._table]
        for label in namespace[: MAX_PATH - 1]:
            steps.append(keys.digest(steps[-1] + label))
        return tuple(steps)

    def _id_of(self, row: Row, digest: str) -> str:
        return f"{row['PK'].removeprefix(layout.PARTITIONS)}#{row['SK']}#{self._table}{digest}"

    def ids(self, row: Row | None) -> list[str]:
        """The entries that a row calls for."""
        return [self._id_of(row, digest) for digest in vectors.digests(row)] if row else []

    def row_key(self, entry_id: str) -> Key | None:
        """The row behind an entry; `None` if the entry is not this table's."""
        match = self._id.fullmatch(entry_id)
        return Key(layout.PARTITIONS + match[1], match[2]) if match else None

    def entries(self, row: Row) -> list[VectorEntry]:
        if layout.DIGESTS not in row:
            return []
        try:
            stored = self.storage.load(row, layout.VECTORS)
        except RowChanged:
            return []  # Whoever changed the row also updates the backend.
        path = self.path(layout.address(row)[0])
        named = vectors.unpack(row, stored)
        return [VectorEntry(self._id_of(row, digest), path, vector) for digest, vector in named if digest]

    def rows_behind(self, ids: Iterable[str]) -> dict[Key, Row]:
        return layout.get_live(self.storage, filter(None, map(self.row_key, ids)))

    def retire(self, ids: Collection[str]) -> None:
        """Delete entries that their rows no longer call for."""
        if not ids:
            return
        self.backend.delete(list(ids))
        # A writer may have brought one back just before the deletion. It wrote its row first, so we see it.
        for row in self.rows_behind(ids).values():
            if any(entry_id in ids for entry_id in self.ids(row)):
                self.backend.upsert(self.entries(row))

    def follow(self, changes: Sequence[tuple[Row | None, Row | None]]) -> None:
        """Copy (before, after) pairs of rows that are already written. A failure is only logged."""
        try:
            entries = [entry for _, after in changes if after for entry in self.entries(after)]
            if entries:
                self.backend.upsert(entries)
            replaced = {entry_id for before, _ in changes for entry_id in self.ids(before)}
            self.retire(replaced - {entry.id for entry in entries})
        except Exception as error:
            logger.warning(
                "The vector backend missed changes to %d items (%s); reconciliation will copy them",
                len(changes),
                failure_name(error),
            )
