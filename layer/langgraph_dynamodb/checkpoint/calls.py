"""A call's config, checked and taken apart."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..errors import invalid
from ..storage import keys
from . import layout
from .layout import Place


def configurable(config: Any, field: str = "config") -> Mapping[str, Any]:
    found = config.get("configurable", {}) if isinstance(config, Mapping) else None
    if not isinstance(found, Mapping):
        raise invalid(field, 'must look like {"configurable": {"thread_id": ...}}')
    return found


def checkpoint_id_in(config: Any, field: str = "config") -> str | None:
    given = configurable(config, field).get("checkpoint_id")
    return layout.as_checkpoint_id("checkpoint_id", given) if given else None


@dataclass(frozen=True)
class Call:
    thread_id: str
    namespace: str
    checkpoint_id: str | None
    place: Place
    owner: str | None
    run: tuple[str, int] | None
    """Which of the thread's runs is calling, if LangGraph's loop is. That run's `get_tuple` came first."""
    nested: bool
    """That loop is a subgraph's, inside a run that has already begun."""

    @classmethod
    def parse(cls, config: Any, owner_key: str | None = None) -> "Call":
        given = configurable(config)
        if given.get("thread_id") is None:
            raise invalid("thread_id", 'is missing; pass {"configurable": {"thread_id": ...}}')
        thread_id = keys.as_id("thread_id", given["thread_id"])
        namespace = keys.as_id("checkpoint_ns", given.get("checkpoint_ns") or "")
        owner = given.get(owner_key) if owner_key else None
        pk, runtime = layout.thread_pk(thread_id), given.get("__pregel_runtime")
        return cls(
            thread_id,
            namespace,
            checkpoint_id_in(config),
            Place(pk, keys.segment(namespace)),
            None if owner is None else keys.as_id(str(owner_key), owner),
            # These are LangGraph's own keys. Without them a call costs a request more, and is still right.
            # A run has one `control`, which its subgraphs share.
            run=None if runtime is None else (pk, id(getattr(runtime, "control", None))),
            nested="__pregel_task_id" in given and bool(namespace),
        )

    def config(self, checkpoint_id: str) -> Any:
        return config_for(self.thread_id, self.namespace, checkpoint_id)


def config_for(thread_id: str, namespace: str, checkpoint_id: str) -> Any:
    return {
        "configurable": {"thread_id": thread_id, "checkpoint_ns": namespace, "checkpoint_id": checkpoint_id}
    }
