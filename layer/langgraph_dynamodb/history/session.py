"""One session behind LangChain's `BaseChatMessageHistory`, for `RunnableWithMessageHistory`."""

from collections.abc import Sequence

from langchain_core.chat_history import BaseChatMessageHistory
from langchain_core.messages import BaseMessage

from ..errors import require_int
from ..storage import keys
from .chat import DynamoDBChatMessageHistory, Id


class SessionHistory(BaseChatMessageHistory):
    """What `DynamoDBChatMessageHistory.for_session` returns. It keeps no messages of its own."""

    # The base class's `__init__` does nothing but warn of its deprecation, so it is not called.
    def __init__(
        self, history: DynamoDBChatMessageHistory, session_id: Id, limit: int | None, owner: Id | None
    ) -> None:
        self.session_id = keys.as_id("session_id", session_id)
        self._history = history
        self._limit = None if limit is None else require_int("limit", limit, 0)
        self._owner = None if owner is None else keys.as_id("owner", owner)

    @property
    def messages(self) -> list[BaseMessage]:  # type: ignore[override]
        return self._history.get_messages(self.session_id, limit=self._limit)

    def add_messages(self, messages: Sequence[BaseMessage]) -> None:
        self._history.add_messages(self.session_id, messages, owner=self._owner)

    def clear(self) -> None:
        self._history.clear(self.session_id)

    async def aget_messages(self) -> list[BaseMessage]:
        return await self._history.aget_messages(self.session_id, limit=self._limit)

    async def aadd_messages(self, messages: Sequence[BaseMessage]) -> None:
        await self._history.aadd_messages(self.session_id, messages, owner=self._owner)

    async def aclear(self) -> None:
        await self._history.aclear(self.session_id)
