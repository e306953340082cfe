"""`erase`: everything that belongs to one owner."""

from collections.abc import Iterator
from itertools import chain
from typing import Annotated

import typer

from .command import DryRun, Yes
from .output import Output, plural
from .store import Backend, erase_items, keys_under, labels
from .target import Target

_NAMED = 20


def _listed(noun: str, ids: list[str]) -> Iterator[str]:
    yield f"  {plural(len(ids), noun)}"
    yield from (f"    {name}" for name in ids[:_NAMED])
    if len(ids) > _NAMED:
        yield f"    and {len(ids) - _NAMED:,} more"


def erase(
    target: Target,
    output: Output,
    owner: Annotated[str, typer.Argument(metavar="OWNER", help="As given by owner_key and owner=.")],
    store_prefix: Annotated[
        list[str] | None,
        typer.Option(metavar="PREFIX", help="Items to erase too, such as users.42. Repeatable."),
    ] = None,
    vector_backend: Backend = None,
    dry_run: DryRun = False,
    yes: Yes = False,
) -> None:
    """Erase an owner's threads and sessions, and store prefixes."""
    from ..checkpoint import layout as checkpoints
    from ..history import layout as chats
    from ..storage.recency import Recency

    storage, prefixes = target.storage, {dotted: labels(dotted) for dotted in store_prefix or ()}
    target.vector_backend(vector_backend)  # A mistake in it must show before anything is erased.
    threads = Recency(storage, checkpoints.KIND, checkpoints.THREAD_SK).owned(owner)
    sessions = Recency(storage, chats.KIND, chats.SESSION_SORT_KEY).owned(owner)
    items = {dotted: sum(1 for _ in keys_under(target, prefix)) for dotted, prefix in prefixes.items()}
    result = {"owner": owner, "dry_run": dry_run, "threads": threads, "sessions": sessions, "items": items}
    if not (threads or sessions or any(items.values())):
        return output.result(result, lambda: output.say(f"Owner {owner} has nothing to erase."))
    plan = [f"To erase from table {storage.table.name}, for owner {owner}:"]
    plan += [*_listed("thread", threads), *_listed("session", sessions)]
    plan += [f"  {plural(count, 'item')} under {dotted}" for dotted, count in items.items()]
    output.confirm(plan, yes or dry_run)
    if dry_run:
        return output.result(result, lambda: output.say("A dry run: nothing was changed."))
    saver, history = target.saver(), target.history()
    work = [(saver.delete_thread, name) for name in threads] + [(history.clear, name) for name in sessions]
    with output.progress("Erasing", "threads and sessions", len(work)) as advance:
        for start in range(0, len(work), 8):
            storage.pool.map(lambda job: job[0](job[1]), work[start : start + 8])
            advance(min(start + 8, len(work)))
    wanted = chain.from_iterable(keys_under(target, prefix) for prefix in prefixes.values())
    erased = erase_items(target, output, wanted, vector_backend)
    summary = (
        f"{plural(len(threads), 'thread')}, {plural(len(sessions), 'session')} and {plural(erased, 'item')}"
    )
    return output.result(result, lambda: output.say(f"Erased {summary}."))
