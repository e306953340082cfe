"""Which module gets which shortcut, and the releases whose source they were checked against."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import NamedTuple

from .bodies import defer_classes, defer_package
from .imports import defer_imports
from .validators import defer_validators

Shortcut = Callable[[ModuleType, Callable[[], None]], None]


class Release(NamedTuple):
    distribution: str
    version: str
    builds_on: tuple[str, ...] = ()
    """Packages whose models its own inherit from, so they must be checked releases too."""


_ON_CORE = ("pydantic", "langchain_core")
CHECKED = {
    "boto3": Release("boto3", "1.45.11"),
    "botocore": Release("botocore", "1.45.11"),
    "langchain": Release("langchain", "1.7.1", _ON_CORE),
    "langchain_aws": Release("langchain-aws", "1.10.6", _ON_CORE),
    "langchain_core": Release("langchain-core", "1.9.8", ("pydantic",)),
    "langgraph": Release("langgraph", "1.3.6"),
    "langgraph.prebuilt": Release("langgraph-prebuilt", "1.2.0", _ON_CORE),
    "langgraph_sdk": Release("langgraph-sdk", "0.4.17"),
    "langsmith": Release("langsmith", "0.18.4", ("pydantic",)),
    "pydantic": Release("pydantic", "2.14.4"),
}

_STREAMING = [
    "langchain_core.language_models._compat_bridge",
    "langchain_core.language_models.chat_model_stream",
    "langchain_protocol",
]
# For each module, the imports that it only re-exports, or uses only in functions that a plain turn skips.
IMPORTS = {
    "boto3.docs": ["boto3.docs"],
    "boto3.docs.docstring": ["boto3.docs"],
    "botocore.client": ["botocore.paginate", "botocore.waiter"],
    "botocore.compat": ["dateutil"],
    "botocore.credentials": ["dateutil"],
    "botocore.docs": ["botocore.docs"],
    "botocore.docs.docstring": ["botocore.docs"],
    "botocore.session": ["botocore.monitoring", "botocore.paginate", "botocore.waiter"],
    "botocore.tokens": ["dateutil"],
    "botocore.utils": ["dateutil"],
    "langchain.agents.middleware": ["langchain.agents.middleware"],
    "langchain_aws": ["langchain_aws.chat_models", "langchain_aws.llms", "langchain_aws.retrievers"],
    "langchain_aws.chat_models": ["langchain_aws.chat_models"],
    "langchain_aws.chat_models.bedrock_converse": [
        "langchain_aws.function_calling",
        "langchain_core.output_parsers",
        "langchain_core.runnables.RunnablePassthrough",
    ],
    "langchain_core.language_models.chat_models": [
        *_STREAMING,
        "langchain_core.output_parsers",
        "langchain_core.runnables.RunnablePassthrough",
    ],
    "langchain_core.language_models.llms": ["tenacity", "yaml"],
    "langchain_core.messages.utils": ["xml.sax"],
    "langchain_core.output_parsers.json": ["jsonpatch"],
    "langchain_core.prompts.base": ["yaml"],
    "langchain_core.runnables.base": [
        "langchain_core.tracers.event_stream",
        "langchain_core.tracers.log_stream",
        "langchain_core.tracers.root_listeners",
    ],
    "langchain_core.tracers.langchain": ["langsmith.Client", "tenacity"],
    "langchain_core.utils.utils": ["requests"],
    "langchain_core.vectorstores.in_memory": ["numpy"],
    "langchain_core.vectorstores.utils": ["numpy"],
    "langgraph.prebuilt": ["langgraph.prebuilt.chat_agent_executor", "langgraph.prebuilt.tool_validator"],
    "langgraph.pregel.main": [
        "langchain_core.runnables.graph",
        "langgraph.pregel._draw",
        "langgraph.stream._mux",
        "langgraph.stream.run_stream",
        "langgraph.stream.transformers",
    ],
    "langgraph.pregel.protocol": ["langchain_core.runnables.graph"],
    "langgraph.stream": ["langgraph.stream"],
    "langgraph.stream.transformers": _STREAMING,
    "langsmith.run_helpers": ["langsmith._internal._aiter", "langsmith.client", "langsmith.env"],
    "langsmith.run_trees": ["langsmith.client", "langsmith._internal._v2_migration_utils"],
    "langsmith.utils": ["langsmith._httpx", "requests"],
}


def _prepare_types(module: ModuleType, run: Callable[[], None]) -> None:
    """Set up the shortcut of LangSmith's types now, for when its client loads after the block."""
    run()
    import_module("langsmith.types")


def _load_models_quickly(module: ModuleType, run: Callable[[], None]) -> None:
    """Give every botocore session the loader that ours have."""
    run()
    from ..aws.models import create_loader

    vars(module)["create_loader"] = create_loader


OTHERS: dict[str, Shortcut] = {
    "botocore.session": _load_models_quickly,
    "langgraph_sdk": partial(defer_package, ["auth.types"]),
    "langsmith.run_trees": _prepare_types,
    "langsmith.schemas": partial(defer_classes, "Run"),
    "langsmith.types": partial(defer_package, ["run_select_field"]),
}


def shortcuts_for(name: str, release: Release) -> list[Shortcut]:
    """A module's shortcuts, innermost first."""
    found: list[Shortcut] = [defer_validators] if "pydantic" in release.builds_on else []
    if name in IMPORTS:
        found.append(partial(defer_imports, IMPORTS[name]))
    if name in OTHERS:
        found.append(OTHERS[name])
    return found
