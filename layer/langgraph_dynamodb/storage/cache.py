"""A bounded cache for what a process knows about its recent threads and sessions."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

V = TypeVar("V")


class Recent(Generic[V]):
    """Least recently used entries go once their weights pass `capacity`. The newest always stays."""

    def __init__(self, capacity: int, weigh: Callable[[V], int] = lambda _: 1) -> None:
        self._capacity = capacity
        self._weigh = weigh
        self._weight = 0
        self._entries: OrderedDict[Hashable, V] = OrderedDict()
        self._lock = threading.RLock()

    def get(self, key: Hashable) -> V | None:
        with self._lock:
            if key in self._entries:
                self._entries.move_to_end(key)
            return self._entries.get(key)

    def put(self, key: Hashable, value: V) -> V:
        with self._lock:
            self.pop(key)
            self._entries[key] = value
            self._weight += self._weigh(value)
            while self._weight > self._capacity and len(self._entries) > 1:
                self.pop(next(iter(self._entries)))
        return value

    def setdefault(self, key: Hashable, value: V) -> V:
        with self._lock:
            found = self.get(key)
            return self.put(key, value) if found is None else found

    def pop(self, key: Hashable) -> V | None:
        with self._lock:
            value = self._entries.pop(key, None)
            if value is not None:
                self._weight -= self._weigh(value)
            return value
