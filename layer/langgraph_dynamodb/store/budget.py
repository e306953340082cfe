"""The cap on the rows that one search or listing may read."""

from typing import Any

from ..aws.table import RowPage
from ..errors import DynamoDBLangGraphError, ErrorCode
from ..storage.engine import Storage
from . import layout
from .layout import Namespace


class RowBudget:
    def __init__(self, storage: Storage, max_rows: int, remedy: str) -> None:
        self._storage = storage
        self._max_rows = self._left = max_rows
        self._remedy = remedy

    def page(self, prefix: Namespace, limit: int | None, **options: Any) -> RowPage:
        """`layout.page`, unless it would pass the cap."""
        # A page that ends on the last row still has a cursor, so at the cap one more row is asked for.
        page = layout.page(self._storage, prefix, limit=min(limit or self._left, self._left) or 1, **options)
        self._left -= page.scanned
        if self._left < 0:
            message = f"this would read more than {self._max_rows} rows; {self._remedy}, or raise max_rows"
            table = self._storage.table.name
            raise DynamoDBLangGraphError(ErrorCode.TRUNCATED_RESULT, message, table=table, field="max_rows")
        return page
