"""Keeping what a thread needs and deleting what it does not: renewing, hiding, erasing and tidying."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import compress

from ..aws.items import Delete, Expression, Key, Put, Row, Update, absent, equal, key_of, present, unchanged
from ..aws.table import starting
from ..storage import rows
from ..storage.engine import Storage
from . import layout, locks
from .dependencies import Outline
from .layout import GENERATION, REVISION, WRITE_ID, WRITTEN, Place


def read_rows(storage: Storage, pk: str, prefix: str = "", *, erasing: bool = False) -> list[Row]:
    """A thread's checkpoints, writes and transcripts of every generation, without their payloads."""
    found = storage.rows(starting(pk, prefix), attributes=layout.OUTLINE, erasing=erasing)
    return [row for row in found if row["SK"] not in (layout.THREAD_SK, layout.LOCK_SK)]


def read_outline(storage: Storage, pk: str, generation: str | None, prefix: str = "") -> Outline:
    found, now = read_rows(storage, pk, prefix), storage.now()
    return Outline(row for row in found if layout.counts(row, generation, now))


def renew(storage: Storage, outline: Outline, checkpoints: list[Row], horizon: float) -> bool:
    """Keep checkpoints, and all they need, until `horizon`. False if a row was gone.

    The checkpoints go last, so that whoever finds one renewed can rely on the rest.
    """
    last = {row["SK"] for row in checkpoints}
    needed = outline.needs(checkpoints).values()
    whole = renew_rows(storage, (row for row in needed if row["SK"] not in last), horizon)
    return renew_rows(storage, checkpoints, horizon) and whole


def renew_rows(storage: Storage, found: Iterable[Row], horizon: float) -> bool:
    until = rows.ttl_value(horizon)
    earlier = present(rows.TTL) if until is None else Expression(f"#{rows.TTL} < ?", until)

    def raise_ttl(row: Row) -> bool:
        same = rows.OURS & equal(GENERATION, row.get(GENERATION))
        outcome = storage.write(Update(key_of(row), {rows.TTL: until}, same & earlier))
        return bool(outcome) or outcome.old is not None

    return all(storage.pool.map(raise_ttl, (row for row in found if rows.kept_until(row) < horizon)))


def renew_thread(storage: Storage, thread: Row, horizon: float) -> None:
    """Renew each namespace's newest checkpoint. A row that is gone is for its readers to report."""
    outline = read_outline(storage, thread["PK"], layout.generation_of(thread))
    renew(storage, outline, outline.newest(), horizon)


def rescue_writes(storage: Storage, checkpoint: Key, generation: str | None) -> set[str]:
    """Give a checkpoint's writes a new grace, even against a sweep under way. Returns the tasks kept."""
    prefix = layout.writes_prefix(checkpoint.sk)
    found = read_outline(storage, checkpoint.pk, generation, prefix).rows.values()
    anew = {WRITTEN: rows.micros(storage.now()), WRITE_ID: rows.new_id()}

    def rescued(row: Row) -> bool:
        outcome = storage.write(Update(key_of(row), anew, unchanged(row, GENERATION, WRITE_ID)))
        return bool(outcome) or outcome.old is not None

    kept = compress(found, storage.pool.map(rescued, found))
    return {row["SK"].removeprefix(prefix) for row in kept}


def hide(storage: Storage, checkpoints: Iterable[Row]) -> None:
    """Make checkpoints invisible. They stay for the grace, since a run may be building on them."""
    stamp = {layout.HIDDEN: rows.micros(storage.now())}

    def hide_one(row: Row) -> None:
        as_read = unchanged(row, GENERATION, WRITE_ID, REVISION) & absent(layout.HIDDEN)
        locks.writer(storage, row["PK"])(Update(key_of(row), stamp, as_read))

    storage.pool.map(hide_one, checkpoints)


def prune(storage: Storage, pk: str) -> None:
    """Hide all but each namespace's newest checkpoint, and delete what earlier calls hid."""
    plan = plan_tidy(storage, pk)
    tidy(storage, plan)
    hide(storage, (row for found in plan.outline.unhidden() for row in found[1:]))


def hide_runs(storage: Storage, pk: str, runs: set[str]) -> None:
    """Hide the checkpoints of some runs, given as key segments."""
    if layout.lapsed(thread := storage.get(layout.thread_key(pk)), storage.now()):
        return
    outline = read_outline(storage, pk, layout.generation_of(thread))
    doomed: list[Row] = []
    expired: list[Row] = []
    heirs: list[Row] = []
    now = storage.now()
    for found in outline.unhidden():
        doomed += [row for row in found if row.get(layout.RUN) in runs]
        if found[0].get(layout.RUN) in runs:
            # An older checkpoint becomes the newest, which lives on: never one that has left the history.
            others = [row for row in found if row.get(layout.RUN) not in runs]
            expired += [row for row in others if layout.lapsed(row, now)]
            heirs += [row for row in others if not layout.lapsed(row, now)][:1]
    if thread:
        renew(storage, outline, heirs, layout.horizon_of(thread))
    hide(storage, expired)
    hide(storage, doomed)


def erase_thread(storage: Storage, pk: str) -> None:
    """Start a new, empty generation, which deletes the thread at a stroke; then delete the old rows."""
    thread = rows.require_ours(storage.table.get(layout.thread_key(pk)), rows.erasable)
    # Conditional, so that a late duplicate cannot delete the next conversation. If it is refused, the
    # generation that we saw has been replaced already, by our own earlier attempt or by someone else.
    _bury(storage, pk, rows.OURS_OR_ABSENT & equal(GENERATION, layout.generation_of(thread)))
    _delete(storage, _survey(storage, pk, erasing=True)[2])


def _bury(storage: Storage, pk: str, condition: Expression) -> bool:
    tombstone = {GENERATION: rows.new_id(), layout.BORN: rows.micros(storage.now())}
    outcome = locks.writer(storage, pk)(Put(layout.thread_key(pk), tombstone, condition))
    rows.require_ours(outcome.old, rows.erasable)
    return bool(outcome)


def _survey(storage: Storage, pk: str, erasing: bool = False) -> tuple[Row | None, list[Row], list[Row]]:
    """The thread's row, the rows of its generation, and the remains of earlier ones."""
    found = read_rows(storage, pk, erasing=erasing)
    # Read after the rows: a generation is announced before it is used, so any other is over for good.
    return _by_generation(storage.get(layout.thread_key(pk)), found)


def _by_generation(thread: Row | None, found: list[Row]) -> tuple[Row | None, list[Row], list[Row]]:
    generation = layout.generation_of(thread)
    current = [row for row in found if row.get(GENERATION) == generation]
    remains = [row for row in found if row.get(GENERATION) != generation]
    return thread, current, remains


def _delete(storage: Storage, doomed: list[Row]) -> int:
    """Delete rows that are still as they were read, and their objects. Returns how many went."""

    def delete_one(row: Row) -> bool:
        as_read = unchanged(row, GENERATION, WRITE_ID, REVISION)
        outcome = locks.writer(storage, row["PK"])(Delete(key_of(row), as_read), replaces=[row])
        return bool(outcome) or outcome.old is None

    def wave(chosen: Callable[[Row], bool]) -> list[tuple[Row, bool]]:
        batch = list(filter(chosen, doomed))
        return list(zip(batch, storage.pool.map(delete_one, batch), strict=True))

    def is_checkpoint(row: Row) -> bool:
        return layout.kind_of(row) == layout.CHECKPOINT

    # A reader in mid-call must meet a broken chain, and look again, rather than an older checkpoint or one
    # without its writes. And a checkpoint that someone has just put again keeps its writes and transcripts.
    newest = {row["SK"] for row in Outline(doomed).newest()}
    done = wave(lambda row: is_checkpoint(row) and row["SK"] not in newest)
    done += wave(lambda row: row["SK"] in newest)
    revived = {Place.of(row) for row, gone in done if not gone}
    done += wave(lambda row: not is_checkpoint(row) and Place.of(row) not in revived)
    return sum(gone for _, gone in done)


@dataclass
class TidyPlan:
    """What `tidy` would do to one thread."""

    thread: Row | None
    outline: Outline
    garbage: list[Row] = field(default_factory=list)
    """Hidden or expired checkpoints, writes without a checkpoint, and transcripts that nothing names."""
    remains: list[Row] = field(default_factory=list)
    """The rows of deleted and expired generations."""
    expire: bool = False
    """The thread has expired, or has no checkpoint left, and is to be deleted."""
    drop_thread_row: bool = False
    recheck: bool = False
    """A run that overlapped a renewal may have written rows that are not kept long enough."""

    @property
    def deletions(self) -> int:
        return len(self.garbage) + len(self.remains) + self.drop_thread_row


def plan_tidy(storage: Storage, pk: str) -> TidyPlan:
    """Read one thread, without its payloads, and say what can go. Changes nothing."""
    return _plan(storage.now(), *_survey(storage, pk))


def needs_tidy(found: list[Row], now: float) -> bool:
    """Whether a thread is worth a `plan_tidy`, judged from all its rows as a Scan returned them."""
    thread = next((row for row in found if row["SK"] == layout.THREAD_SK), None)
    others = [row for row in found if row["SK"] not in (layout.THREAD_SK, layout.LOCK_SK)]
    plan = _plan(now, *_by_generation(thread, others))
    return bool(plan.deletions or plan.expire or plan.recheck)


def _plan(now: float, thread: Row | None, current: list[Row], remains: list[Row]) -> TidyPlan:
    since = now - rows.GRACE
    if thread is None or WRITTEN not in thread:
        settled = thread is not None and rows.seconds_at(thread, layout.BORN) <= since
        plan = TidyPlan(thread, Outline(current), remains=remains, drop_thread_row=settled and not current)
    elif rows.seconds_at(thread, WRITTEN) <= since and (layout.lapsed(thread, since) or not current):
        return TidyPlan(thread, Outline([]), remains=remains + current, expire=True)
    elif layout.lapsed(thread, now):
        return TidyPlan(thread, Outline([]), remains=remains)
    else:
        recheck = rows.seconds_at(thread, layout.RECHECK) <= now
        plan = TidyPlan(thread, Outline(current), remains=remains, recheck=recheck)
    plan.garbage = plan.outline.garbage(now)
    return plan


def tidy(storage: Storage, plan: TidyPlan) -> int:
    """Carry a plan out, and return the number of rows deleted. Each step checks its evidence again."""
    thread = plan.thread
    as_read = unchanged(thread, GENERATION, layout.BORN, WRITTEN)
    if thread and plan.expire and not _bury(storage, thread["PK"], as_read):
        return 0
    if thread and plan.recheck:
        renew_thread(storage, thread, layout.horizon_of(thread))
        storage.write(Update(key_of(thread), {layout.RECHECK: None}, unchanged(thread, layout.RECHECK)))
    erased = _delete(storage, plan.remains)
    if thread and plan.drop_thread_row and erased == len(plan.remains):
        erased += bool(storage.write(Delete(key_of(thread), as_read)))
    return erased + _delete(storage, plan.garbage)
