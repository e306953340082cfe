"""`threads`: list, show, tree and delete."""

from typing import Annotated, Any

import typer

from .command import Cursor, Limit, Owner, Yes
from .conversation import is_conversation, show_message
from .output import Output, as_text, not_found, plural, safe, size
from .target import Target

Thread = Annotated[str, typer.Argument(metavar="THREAD", help="The thread's id.")]


def _no_thread(thread_id: str) -> Exception:
    return not_found(f"thread {thread_id!r}", "threads list")


def list_(
    target: Target, output: Output, owner: Owner = None, limit: Limit = 50, cursor: Cursor = None
) -> None:
    """List threads, the most recently run first."""
    from ..checkpoint.threads import Threads
    from ..storage.rows import FOREVER

    page = Threads(target.storage, FOREVER).page(owner, limit, cursor)

    def for_people() -> None:
        found = ((t.thread_id, t.owner, t.updated_at, t.created_at, t.expires_at) for t in page.items)
        output.table(["Thread", "Owner", "Last run (UTC)", "Created", "Expires"], found, "No threads.")
        output.more(page.cursor)

    output.result(page, for_people)


def show(
    target: Target,
    output: Output,
    thread: Thread,
    checkpoint: Annotated[str | None, typer.Option(metavar="ID", help="By default the newest.")] = None,
    namespace: Annotated[str, typer.Option(metavar="NS", help="A subgraph's, from `threads tree`.")] = "",
) -> None:
    """Show a thread's conversation and the rest of its state."""
    from ..checkpoint.calls import config_for
    from .state import read_state

    state = read_state(target.viewing_saver(), config_for(thread, namespace, checkpoint or ""))
    if state is None:
        if checkpoint or namespace:
            raise not_found(f"such checkpoint in thread {thread!r}", "threads tree")
        raise _no_thread(thread)

    def for_people() -> None:
        output.say(
            safe(f"Thread {thread}", "bold"),
            f", step {state.metadata.get('step')}, ",
            state.created_at,
            " UTC",
        )
        output.say(f"Checkpoint {state.checkpoint_id}", style="dim")
        output.say()
        talks = {name: value for name, value in state.values.items() if is_conversation(value)}
        for name, messages in talks.items():
            if len(talks) > 1:
                output.say(f"{name}:", style="bold underline")
            for message in messages:
                show_message(output, message)
        others: dict[str, Any] = {name: value for name, value in state.values.items() if name not in talks}
        others |= {f"{name} (a DeltaChannel)": history for name, history in state.deltas.items()}
        for name, value in others.items():
            output.say(name, style="bold")
            output.block(value if isinstance(value, str) else as_text(value))
        for heading, values in (
            ("Paused on an interrupt", state.interrupts),
            ("A task failed", state.errors),
        ):
            for value in values:
                output.say(heading, style="bold red")
                output.block(value if isinstance(value, str) else as_text(value))

    output.result(state, for_people)


def tree(target: Target, output: Output, thread: Thread) -> None:
    """Show a thread's checkpoints as a tree of forks, with each step's size and write units."""
    from .tree import branches, read_steps

    if not (steps := read_steps(target.viewing_saver(), thread)):
        raise _no_thread(thread)

    def for_people() -> None:
        for namespace in dict.fromkeys(step.namespace for step in steps):
            output.say(f"Namespace {namespace}" if namespace else f"Thread {thread}", style="bold")
            found = [
                (
                    safe(f"{lines}{step.checkpoint_id}", "dim" if step.hidden else ""),
                    *(step.step, step.source, "hidden" if step.hidden else step.frame),
                    *(size(step.bytes) + ("*" if step.s3_objects else ""), step.write_units),
                )
                for lines, step in branches([step for step in steps if step.namespace == namespace])
            ]
            output.table(["Checkpoint", ">Step", "Source", "Frame", ">Size", ">Units"], found)
            output.say()
        stored, units = sum(step.bytes for step in steps), sum(step.write_units for step in steps)
        output.say(f"{plural(len(steps), 'checkpoint')}, {size(stored)}, {plural(units, 'write unit')}")
        if any(step.s3_objects for step in steps):
            output.say("* partly in S3", style="dim")

    output.result({"thread_id": thread, "checkpoints": steps}, for_people)


def delete(
    target: Target,
    output: Output,
    threads: Annotated[list[str], typer.Argument(metavar="THREAD...", help="The threads' ids.")],
    yes: Yes = False,
) -> None:
    """Erase threads, with their objects in S3."""
    from ..checkpoint import layout, retention
    from ..storage import keys

    plan, threads = [], list(dict.fromkeys(threads))
    for thread in threads:
        pk = layout.thread_pk(keys.as_id("thread", thread))
        if not (found := retention.read_rows(target.storage, pk, erasing=True)):
            raise _no_thread(thread)
        checkpoints = sum(layout.kind_of(row) == layout.CHECKPOINT for row in found)
        plan.append(f"  thread {thread} ({plural(checkpoints, 'checkpoint')})")
    output.confirm([f"To erase from table {target.storage.table.name}:", *plan], yes)
    target.saver().prune(threads, strategy="delete")
    output.result({"deleted": threads}, lambda: output.say(f"Erased {plural(len(threads), 'thread')}."))
