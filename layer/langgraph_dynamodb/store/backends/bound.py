"""How a backend on AWS comes to share its store's connection, retries and deadline."""

import copy
from typing import Self

from ...errors import invalid, require_type
from ...storage.engine import Storage


class UsesStorage:
    def __init__(self, storage: Storage | None) -> None:
        require_type("storage", storage, Storage)
        self._storage = storage

    def on(self, storage: Storage) -> Self:
        """This backend if it has a storage, or else a copy that uses the given one."""
        if self._storage is not None:
            return self
        bound = copy.copy(self)
        bound._storage = storage
        return bound

    @property
    def storage(self) -> Storage:
        if self._storage is None:
            raise invalid("storage", "is not set; use this backend through store.vector_backend")
        return self._storage
