"""Messages as records that a serializer can keep, and back."""

import re
from collections.abc import Iterable
from itertools import islice
from typing import Any

from langchain_core import messages as lc
from langchain_core.messages import BaseMessage

from ..errors import DynamoDBLangGraphError, ErrorCode, invalid

MAX_TITLE_CHARACTERS = 80

_KNOWN: tuple[type[BaseMessage], ...] = (
    lc.AIMessage,
    lc.AIMessageChunk,
    lc.ChatMessage,
    lc.ChatMessageChunk,
    lc.FunctionMessage,
    lc.FunctionMessageChunk,
    lc.HumanMessage,
    lc.HumanMessageChunk,
    lc.RemoveMessage,
    lc.SystemMessage,
    lc.SystemMessageChunk,
    lc.ToolMessage,
    lc.ToolMessageChunk,
)
_BY_TYPE = {kind.model_fields["type"].default: kind for kind in _KNOWN}
_WORD = re.compile(r"[^\s\x00-\x1f\x7f-\x9f]+")


def checked(messages: object) -> list[BaseMessage]:
    if isinstance(messages, BaseMessage | str) or not isinstance(messages, Iterable):
        raise invalid("messages", f"must be a list of messages, not a {type(messages).__name__}")
    found = list(messages)
    for message in found:
        if not isinstance(message, BaseMessage):
            raise invalid("messages", f"holds a {type(message).__name__}, which is not a LangChain message")
    return found


def to_record(message: BaseMessage) -> Any:
    """A message's fields, untouched: `model_dump` would flatten objects in them without a word.

    A class of the user's own is left to the serializer, in a list of one.
    """
    return dict(message) if _BY_TYPE.get(message.type) is type(message) else [message]


def from_record(record: Any) -> BaseMessage:
    match record:
        case {"type": str(name)} if name in _BY_TYPE:
            # Validators rewrite fields, such as a chunk's tool calls, so they must not run a second time.
            return _BY_TYPE[name].model_construct(**record)
        case [BaseMessage() as message]:
            return message
    problem = "a stored message is of a class that cannot be rebuilt; pass the serde= that wrote it"
    raise DynamoDBLangGraphError(ErrorCode.UNSUPPORTED_FORMAT, problem, field="serde")


def title_of(messages: Iterable[BaseMessage]) -> str | None:
    """The start of the first human message that has any text, on one line."""
    for message in messages:
        if isinstance(message, lc.HumanMessage):
            words = islice(_WORD.finditer(message.text), MAX_TITLE_CHARACTERS)
            if title := " ".join(word[0] for word in words):
                cut = len(title) > MAX_TITLE_CHARACTERS
                return title[: MAX_TITLE_CHARACTERS - 1].rstrip() + "…" if cut else title
    return None
