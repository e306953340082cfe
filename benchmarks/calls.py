"""Every public operation as a call that can be made sync, async or in another process."""

import contextlib
import uuid
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from langgraph.checkpoint.base.id import uuid6
from langgraph.store.base import GetOp

from .prose import Prose
from .sides import Side
from .store import INDEX, memories
from .workloads import TranscriptState, delta_agent, question, tool_agent, transcript


class Call:
    """`adapter.method(*args, **kwargs)`, run to its end."""

    def __init__(self, method: str, /, *args: Any, **kwargs: Any) -> None:
        self.method, self.args, self.kwargs = method, args, kwargs

    def make(self, adapter: Any) -> None:
        result = getattr(adapter, self.method)(*self.args, **self.kwargs)
        if isinstance(result, Iterator):
            list(result)
        elif isinstance(result, contextlib.AbstractContextManager):
            with result:
                pass

    async def amake(self, adapter: Any) -> None:
        result = getattr(adapter, f"a{self.method}")(*self.args, **self.kwargs)
        if isinstance(result, AsyncIterator):
            async for _ in result:
                pass
        elif isinstance(result, contextlib.AbstractAsyncContextManager):
            async with result:
                pass
        else:
            await result


ADAPTERS: dict[str, Callable[[Side], Any]] = {
    "saver": lambda side: side.saver(),
    "graph": lambda side: tool_agent(Prose(start=8_000_000)).compile(checkpointer=side.saver()),
    "store": lambda side: side.store(),
    "indexed store": lambda side: side.store(INDEX),
    "history": lambda side: side.history(),
}


@dataclass(frozen=True)
class Size:
    name: str
    earlier_messages: int
    """Of 1,000 characters, which open a thread or a session."""
    turns: int
    items: int
    characters: int
    """Of the one value or message that is written or read."""


SIZES = (Size("small", 0, 1, 5, 200), Size("large", 200, 3, 100, 100_000))


class Data:
    """One side's adapters, and what they work on at one size."""

    def __init__(self, side: Side, size: Size) -> None:
        self.side, self.size, self.prose = side, size, Prose()
        self._adapters: dict[str, Any] = {}
        self._made: dict[str, Any] = {}

    def adapter(self, kind: str) -> Any:
        if kind not in self._adapters:
            self._adapters[kind] = ADAPTERS[kind](self.side)
        return self._adapters[kind]

    def shared(self, make: Callable[["Data"], Any]) -> Any:
        """What `make` gave the first time."""
        if make.__name__ not in self._made:
            self._made[make.__name__] = make(self)
        return self._made[make.__name__]

    def text(self) -> str:
        return self.prose.take(self.size.characters)

    def message(self) -> Any:
        return transcript(self.prose, 1, self.size.characters)[0]


def _name() -> str:
    return uuid.uuid4().hex


def _converse(data: Data, graph: Any) -> dict[str, Any]:
    config = {"configurable": {"thread_id": _name(), "checkpoint_ns": ""}}
    earlier = transcript(Prose(start=9_000_000), data.size.earlier_messages, 1000)
    for turn in range(data.size.turns):
        asked = {"messages": (earlier if turn == 0 else []) + question(data.prose)["messages"]}
        graph.invoke(asked, config | {"metadata": {"run_id": f"{_id(config)}-{turn}"}})
    return config


def _id(config: dict[str, Any]) -> str:
    return config["configurable"]["thread_id"]


def thread(data: Data) -> dict[str, Any]:
    return _converse(data, tool_agent(data.prose).compile(checkpointer=data.adapter("saver")))


def graph_thread(data: Data) -> dict[str, Any]:
    return _converse(data, data.adapter("graph"))


def delta_thread(data: Data) -> dict[str, Any]:
    config = _converse(data, delta_agent(data.prose).compile(checkpointer=data.adapter("saver")))
    return data.adapter("saver").get_tuple(config).config


def transcript_call(data: Data) -> Call:
    saver = data.adapter("saver")
    newest = saver.get_tuple(
        _converse(data, tool_agent(data.prose, TranscriptState).compile(checkpointer=saver))
    )
    return Call("get_transcript", config=newest.config, ref=newest.checkpoint["channel_values"]["messages"])


def namespace(data: Data, kind: str = "store") -> tuple[str, ...]:
    puts = memories(data.prose, (_name(), "notes"), data.size.items)
    data.adapter(kind).batch(puts)
    return puts[0].namespace


def indexed_namespace(data: Data) -> tuple[str, ...]:
    return namespace(data, "indexed store")


def item(data: Data) -> tuple[tuple[str, ...], str]:
    place = (("items",), _name())
    data.adapter("store").put(*place, {"text": data.text()})
    return place


def session(data: Data) -> str:
    name = _name()
    messages = transcript(Prose(start=9_000_000), data.size.earlier_messages + 4, 1000)
    for start in range(0, len(messages), 10):
        data.adapter("history").add_messages(name, messages[start : start + 10])
    return name


def _put(data: Data) -> Call:
    parent = data.adapter("saver").get_tuple(data.shared(thread))
    messages = parent.checkpoint["channel_values"]["messages"] + question(data.prose)["messages"]
    checkpoint = parent.checkpoint | {"id": str(uuid6()), "channel_values": {"messages": messages}}
    return Call("put", parent.config, checkpoint, parent.metadata, {})


def _put_writes(data: Data) -> Call:
    data.adapter("saver").put(*(put := _put(data)).args)
    config = {"configurable": put.args[0]["configurable"] | {"checkpoint_id": put.args[1]["id"]}}
    return Call("put_writes", config, [("messages", [data.message()]), ("branch:to:tools", None)], _name())


def _delete_for_runs(data: Data) -> Call:
    thread_id = _id(thread(data))
    return Call("delete_for_runs", [f"{thread_id}-0"], thread_id=thread_id)


def _resume(data: Data) -> Call:
    config = data.shared(graph_thread)
    data.adapter("graph").invoke(question(data.prose), config, interrupt_before=["tools"])
    return Call("invoke", None, config)


def _get_batch(data: Data) -> Call:
    return Call("batch", [GetOp(data.shared(namespace), f"key-{n}") for n in range(data.size.items)])


class Operation(NamedTuple):
    label: str
    adapter: str
    arrange: Callable[[Data], Call]
    reads_only: bool = False
    peer: bool = True


def _read(label: str, adapter: str, arrange: Callable[[Data], Call], *, peer: bool = True) -> Operation:
    return Operation(label, adapter, arrange, reads_only=True, peer=peer)


def _ours(label: str, adapter: str, arrange: Callable[[Data], Call]) -> Operation:
    return Operation(label, adapter, arrange, peer=False)


OPERATIONS = {
    "The saver": (
        _read("`get_tuple`", "saver", lambda d: Call("get_tuple", d.shared(thread))),
        _read("`list`", "saver", lambda d: Call("list", d.shared(thread))),
        _read(
            "`get_delta_channel_history`",
            "saver",
            lambda d: Call("get_delta_channel_history", config=d.shared(delta_thread), channels=["messages"]),
        ),
        _read("`get_transcript`", "saver", lambda d: d.shared(transcript_call), peer=False),
        _ours("`copy_thread`", "saver", lambda d: Call("copy_thread", _id(d.shared(thread)), _name())),
        Operation("`put`", "saver", _put),
        Operation("`put_writes`", "saver", _put_writes),
        Operation("`delete_thread`", "saver", lambda d: Call("delete_thread", _id(thread(d)))),
        _ours("`prune`", "saver", lambda d: Call("prune", [_id(thread(d))])),
        _ours("`delete_for_runs`", "saver", _delete_for_runs),
        _read("`list_threads`", "saver", lambda d: Call("list_threads"), peer=False),
        _ours("`lock`", "saver", lambda d: Call("lock", _id(d.shared(thread)))),
    ),
    "A compiled graph": (
        _read("`get_state`", "graph", lambda d: Call("get_state", d.shared(graph_thread))),
        _read("`get_state_history`", "graph", lambda d: Call("get_state_history", d.shared(graph_thread))),
        Operation("`invoke`", "graph", lambda d: Call("invoke", question(d.prose), d.shared(graph_thread))),
        Operation("`stream`", "graph", lambda d: Call("stream", question(d.prose), d.shared(graph_thread))),
        Operation("`invoke`, resuming", "graph", _resume),
        Operation(
            "`update_state`",
            "graph",
            lambda d: Call("update_state", d.shared(graph_thread), question(d.prose), as_node="tools"),
        ),
    ),
    "The store": (
        _read("`get`", "store", lambda d: Call("get", *d.shared(item))),
        _read("`batch` of gets", "store", _get_batch),
        _read("`search`", "store", lambda d: Call("search", d.shared(namespace), limit=d.size.items)),
        _read(
            "`search` with a filter",
            "store",
            lambda d: Call("search", d.shared(namespace), filter={"n": d.size.items - 1}),
            peer=False,  # It applies the limit before the filter, and so misses the item.
        ),
        _read(
            "`list_namespaces`", "store", lambda d: Call("list_namespaces", prefix=d.shared(namespace)[:1])
        ),
        Operation("`put`", "store", lambda d: Call("put", ("items",), _name(), {"text": d.text()})),
        Operation("`delete`", "store", lambda d: Call("delete", *item(d))),
        _read(
            "`search` with a query",
            "indexed store",
            lambda d: Call("search", d.shared(indexed_namespace), query="encryption"),
            peer=False,
        ),
    ),
    "The chat history": (
        _read("`get_messages`", "history", lambda d: Call("get_messages", d.shared(session)), peer=False),
        _read(
            "`get_messages`, newest 20",
            "history",
            lambda d: Call("get_messages", d.shared(session), limit=20),
            peer=False,
        ),
        _ours(
            "`reconcile_message_count`",
            "history",
            lambda d: Call("reconcile_message_count", d.shared(session)),
        ),
        _ours("`add_message`", "history", lambda d: Call("add_message", d.shared(session), d.message())),
        _ours("`clear`", "history", lambda d: Call("clear", session(d))),
        _read("`list_sessions`", "history", lambda d: Call("list_sessions"), peer=False),
    ),
}
