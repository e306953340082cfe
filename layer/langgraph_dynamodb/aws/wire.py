"""Hooks on botocore's public events. They act only on our own requests, also on an injected client."""

import json
from contextvars import ContextVar
from typing import Any

from . import scope

attempt_cost: ContextVar[scope.Usage | None] = ContextVar("langgraph_dynamodb_attempt", default=None)

_ROW_READS = ("Query", "Scan", "GetItem", "BatchGetItem")
_SHORTEST_TIMEOUT = 0.01


def install(client: Any) -> Any:
    """Add the hooks to a client, once."""
    service = client.meta.service_model.service_id.hyphenize()
    hooks: dict[str, Any] = {f"before-call.{service}": _fit_deadline, f"before-parse.{service}": _skip_models}
    for event, hook in hooks.items():
        client.meta.events.register(event, hook, unique_id=f"{__name__}.{event}")
    client.meta.events.register(f"request-created.{service}", _count_sent, unique_id=f"{__name__}.sent")
    return client


def _fit_deadline(context: dict[str, Any], **_: Any) -> None:
    left = scope.time_left()
    if left is not None and attempt_cost.get() is not None:
        context["read_timeout"] = max(
            min(left, context["client_config"].read_timeout or left), _SHORTEST_TIMEOUT
        )


def _count_sent(request: Any, **_: Any) -> None:
    if (cost := attempt_cost.get()) is not None and isinstance(request.data, bytes):
        cost.bytes_sent = len(request.data)


def _skip_models(
    operation_model: Any, response_dict: dict[str, Any], customized_response_dict: dict[str, Any], **_: Any
) -> None:
    """Hand rows over as plain JSON: walking them against the service model is most of a page's CPU time."""
    if (cost := attempt_cost.get()) is None:
        return
    body = response_dict["body"]
    cost.bytes_received += (
        len(body) if isinstance(body, bytes) else int(response_dict["headers"].get("content-length", 0))
    )
    if response_dict["status_code"] == 200 and operation_model.name in _ROW_READS:
        customized_response_dict.update(json.loads(body))
        response_dict["body"] = b"{}"
