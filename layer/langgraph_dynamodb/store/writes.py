"""Putting, deleting and refreshing one item's row.

An item's `updated` time only ever rises, and each write is conditional on that. So a request that is
delivered again late cannot undo a newer write, while a writer whose clock is behind is told and still wins.
"""

from ..aws.items import Delete, Expression, Key, Row, Update, absent, equal, key_of, present
from ..storage import rows
from ..storage.engine import Storage
from . import layout
from .layout import CREATED, EXPIRES, LIFETIME, UPDATED, WRITE_ID

# A refresh grants this much more than the item's lifetime, and reads within that margin write nothing.
REFRESH_MARGIN = 0.05
_PATIENCE = 4


def older_than(time: int) -> Expression:
    return rows.OURS & Expression(f"#{UPDATED} < ?", time)


def overwrite(storage: Storage, update: Update) -> tuple[bool, Row | None]:
    """Apply an update that replaces all of a row's payloads. Returns whether it did, and the row before."""
    # A row that names an object is written in a transaction, which does not return the old row.
    before = storage.get(update.key) if storage.offloads(update) else None
    outcome = storage.write(update, replaces=[before])
    return bool(outcome), rows.require_ours(outcome.old) or (before if outcome else None)


def put(storage: Storage, key: Key, values: Row) -> Row | None:
    """Write an item, keeping its creation time unless it had expired. Returns the row that it replaced."""
    write_id = rows.new_id()
    old: Row | None = None
    rounds = storage.requester.rounds("put", patience=_PATIENCE)
    while True:
        next(rounds)
        now = rows.micros(storage.now())
        updated = max(now, old[UPDATED] + 1) if old else now
        expiry = layout.expiry(None if values[LIFETIME] is None else now + values[LIFETIME])
        row = values | expiry | {UPDATED: updated, WRITE_ID: write_id}
        if old and old.get(EXPIRES, rows.FOREVER) <= now:
            update = Update(key, row | {CREATED: updated}, absent() | equal(WRITE_ID, old[WRITE_ID]))
        else:
            unexpired = absent(EXPIRES) | Expression(f"#{EXPIRES} > ?", now)
            update = Update(key, row, absent() | (older_than(updated) & unexpired), {CREATED: updated})
        applied, old = overwrite(storage, update)
        if applied:
            return old
        if old and old[WRITE_ID] == write_id:
            return None  # Our own earlier attempt. What it replaced is left to the maintenance jobs.


def delete(storage: Storage, key: Key) -> Row | None:
    """Delete an item. Returns its row."""
    newest = 0
    rounds = storage.requester.rounds("delete", patience=_PATIENCE)
    while True:
        next(rounds)
        outcome = storage.write(Delete(key, older_than(max(rows.micros(storage.now()), newest + 1))))
        if outcome.old is None or not rows.ours(outcome.old):
            return None
        if outcome:
            return outcome.old
        newest = outcome.old[UPDATED]


def needs_refresh(row: Row, now: float) -> bool:
    return LIFETIME in row and row.get(EXPIRES, rows.FOREVER) < rows.micros(now) + row[LIFETIME]


def refresh(storage: Storage, row: Row) -> None:
    """Let an item that was just read live a whole lifetime more, unless it has been rewritten or removed."""
    until = rows.micros(storage.now()) + round(row[LIFETIME] * (1 + REFRESH_MARGIN))
    same_item = present() & equal(WRITE_ID, row[WRITE_ID])
    storage.write(Update(key_of(row), layout.expiry(until), same_item & Expression(f"#{EXPIRES} < ?", until)))
