"""`DynamoDBSaver`: LangGraph's checkpointer contract over the modules beside this one."""

from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from datetime import timedelta
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
    get_checkpoint_metadata,
)
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.types import _Transcript, _TranscriptRef

from ..aws.connection import Connection
from ..aws.items import Expression, present
from ..aws.process import PerProcess
from ..aws.retry import RetryPolicy
from ..errors import invalid, require_type
from ..storage import keys, rows
from ..storage.adapter import Adapter, located
from ..storage.codec import require_serializer
from ..storage.engine import Storage
from ..storage.options import IndexOptions, PayloadOptions
from ..storage.recency import Page
from . import ancestry, copying, layout, order, retention, transcripts
from .calls import Call, checkpoint_id_in, configurable
from .locks import ThreadLock
from .memory import Memory
from .pending import PendingPut
from .reading import Reader
from .threads import ThreadInfo, Threads
from .writing import CheckpointPut

if TYPE_CHECKING:
    from langchain_core.runnables import RunnableConfig

_NO_WAIT = timedelta(0)
_SCAN_SEGMENTS = 4
_THREADS_AT_ONCE = 8


def _ids(field: str, given: Sequence[Any]) -> list[str]:
    if isinstance(given, str | bytes) or not hasattr(given, "__iter__"):
        raise invalid(field, "must be a list of ids")
    return list(dict.fromkeys(keys.as_id(field, value) for value in given))


class DynamoDBSaver(Adapter, BaseCheckpointSaver[Any]):
    """Keeps LangGraph's checkpoints in DynamoDB, as keyframes and deltas.

    Reads are consistent, and whole or they raise. Every failure is a `DynamoDBLangGraphError`. One saver
    serves any number of threads and event loops. Making one sends no request.

    Args:
        table: The table's name; by default `LANGGRAPH_DYNAMODB_TABLE`.
        bucket: The bucket for large payloads; by default `LANGGRAPH_DYNAMODB_BUCKET`, or none.
        ttl: A thread expires this long after its last run, and an older checkpoint this long after its put.
        owner_key: The `configurable` key, such as `"user_id"`, by which `list_threads` finds a thread.
        serde: Any LangGraph serializer, `EncryptedSerializer` included.
        retry: Attempts and delays.
        payloads: Compression, offloading and size limits.
        indexes: Index names and the shard count.
        connection: Region, endpoint, clients and threads.
    """

    def __init__(
        self,
        table: str | None = None,
        *,
        bucket: str | None = None,
        ttl: timedelta | None = None,
        owner_key: str | None = None,
        serde: SerializerProtocol | None = None,
        retry: RetryPolicy | None = None,
        payloads: PayloadOptions | None = None,
        indexes: IndexOptions | None = None,
        connection: Connection | None = None,
    ) -> None:
        if serde is not None and not hasattr(serde, "dumps"):
            require_serializer(serde)
        require_type("owner_key", owner_key, str)
        super().__init__(serde=serde)
        self.storage = Storage(
            table, bucket=bucket, retry=retry, payloads=payloads, indexes=indexes, connection=connection
        )
        self.owner_key = owner_key
        self._threads = Threads(self.storage, rows.duration("ttl", ttl))
        self._memory = PerProcess(Memory)

    def _reader(self) -> Reader:
        # `self.serde` is read at each call, because `with_allowlist` swaps it on a shallow copy.
        return Reader(self.storage, self.storage.codec(self.serde), self._memory.get())

    @located
    def get_tuple(self, config: "RunnableConfig") -> CheckpointTuple | None:
        """The checkpoint that `config` names, or its namespace's newest. Usually one round trip."""
        call, reader = Call.parse(config), self._reader()
        if found := reader.whole(partial(reader.get, call)):
            order.catch_up(
                found.config["configurable"]["checkpoint_id"],
                self.storage.connection.clock.sleep,
                in_run=bool(call.run),
            )
        return found

    @located
    def list(
        self,
        config: "RunnableConfig | None",
        *,
        filter: dict[str, Any] | None = None,
        before: "RunnableConfig | None" = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        """Checkpoints, newest first, fetched as they are consumed.

        With no `checkpoint_ns` it covers every namespace. With no thread it goes through `list_threads`.
        """
        given = {} if config is None else dict(configurable(config))
        require_type("filter", filter, Mapping)
        require_type("limit", limit, int)
        bound = None if before is None else checkpoint_id_in(before, "before")
        every_namespace = given.get("checkpoint_ns") is None
        calls: Iterator[Call]
        if given.get("thread_id") is None:
            calls = (Call.parse({"configurable": given | {"thread_id": id_}}) for id_ in self._thread_ids())
        else:
            calls = iter([Call.parse(config)])
        limit = None if limit is None else max(limit, 0)
        history = partial(self._reader().history, matching=filter or {}, before=bound, limit=limit)

        def stream() -> Iterator[CheckpointTuple]:
            with self._locating("list"):
                for call in calls:
                    yield from history(call, every_namespace)

        return islice(stream(), limit)

    @located
    def put(
        self,
        config: "RunnableConfig",
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> "RunnableConfig":
        """Store a checkpoint, whole or not at all, in one request. A new put of a stored id wins.

        Raises `CONFLICT` if the thread was deleted under the run, its lock was lost, or this machine's clock
        is far behind the one that wrote the parent.
        """
        call = Call.parse(config, self.owner_key)
        if not isinstance(metadata, Mapping):
            raise invalid("metadata", "must be a dict")
        metadata = get_checkpoint_metadata(config, metadata)
        put = CheckpointPut(self._reader(), self._threads, call, checkpoint, metadata, new_versions)
        put.store()
        stored: RunnableConfig = call.config(put.id)
        return stored

    @located
    def put_writes(
        self, config: "RunnableConfig", writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        """Store a task's writes, whole or not at all, in one request."""
        reader, call = self._reader(), Call.parse(config, self.owner_key)
        PendingPut(self.storage, reader.codec, self._threads, reader.memory, call, task_id).store(
            writes, task_path
        )

    def get_next_version(self, current: Any, channel: None) -> Any:
        """Integers, since every checkpoint holds all its values. Another saver's text versions carry on."""
        if isinstance(current, str):
            return f"{int(current.partition('.')[0]) + 1:032}.0"
        return 1 if current is None else current + 1

    @located
    def get_delta_channel_history(
        self, *, config: "RunnableConfig", channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        """Each channel's last value and the writes since, read in bulk. Raises if any of it is gone."""
        call, reader = Call.parse(config), self._reader()
        return reader.whole(partial(ancestry.delta_history, reader, call, channels)) if channels else {}

    @located
    def get_transcript(self, *, config: "RunnableConfig", ref: _TranscriptRef) -> _Transcript:
        """A transcript's entries up to `ref.head`: one round trip, and one more for each fork."""
        place, reader = Call.parse(config).place, self._reader()
        fetch = partial(transcripts.fetch, self.storage, place, keys.segment(ref.transcript_id))

        def read() -> _Transcript:
            thread, fetched = self.storage.pool.gather(partial(reader.thread_row, place), fetch)
            return transcripts.read(reader.timeline(place, thread), ref, fetched)

        return reader.whole(read)

    @located
    def delete_thread(self, thread_id: str) -> None:
        """Erase a thread, its rows and its objects. A run still in flight goes with it."""
        pk = layout.thread_pk(keys.as_id("thread_id", thread_id))
        try:
            retention.erase_thread(self.storage, pk)
        finally:
            self._memory.get().forget_thread(pk)

    @located
    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        """Keep only each namespace's newest checkpoint or, with `strategy="delete"`, erase the threads.

        Pruned checkpoints vanish at once. A later prune or the sweep deletes those that nothing needs.
        """
        if strategy not in ("keep_latest", "delete"):
            raise invalid("strategy", 'must be "keep_latest" or "delete"')

        def keep_latest(thread_id: str) -> None:
            retention.prune(self.storage, layout.thread_pk(thread_id))

        work = self.delete_thread if strategy == "delete" else keep_latest
        self.storage.pool.map(work, _ids("thread_ids", thread_ids), _THREADS_AT_ONCE)

    @located
    def delete_for_runs(self, run_ids: Sequence[str], *, thread_id: str | None = None) -> None:
        """Remove the checkpoints of some runs, as `prune` does. Without `thread_id` it scans the table."""
        if not (runs := {keys.segment(run) for run in _ids("run_ids", run_ids)}):
            return
        storage = self.storage

        def scan(segment: int) -> set[str]:
            where = present(layout.RUN) & Expression("begins_with(#PK, ?)", f"{layout.KIND}#")
            found = storage.rows(where=where, attributes=[layout.RUN], segment=(segment, _SCAN_SEGMENTS))
            return {row["PK"] for row in found if row[layout.RUN] in runs}

        if thread_id is None:
            partitions = set[str]().union(*storage.pool.map(scan, range(_SCAN_SEGMENTS)))
        else:
            partitions = {layout.thread_pk(keys.as_id("thread_id", thread_id))}
        storage.pool.map(lambda pk: retention.hide_runs(storage, pk, runs), partitions, _THREADS_AT_ONCE)

    @located
    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        """Copy a thread and its objects. The copy appears whole or not at all, and shares nothing.

        Raises `CONFLICT` if the target already has checkpoints.
        """
        source = keys.as_id("source_thread_id", source_thread_id)
        target = keys.as_id("target_thread_id", target_thread_id)
        if source == target:
            raise invalid("target_thread_id", "must differ from the source")
        try:
            self._reader().whole(partial(copying.copy_thread, self.storage, self._threads, source, target))
        finally:
            self._memory.get().forget_thread(layout.thread_pk(target))

    @located
    def list_threads(
        self, *, owner: Any = None, limit: int = 50, cursor: str | None = None
    ) -> Page[ThreadInfo]:
        """Threads by their last run, newest first; with `owner`, that owner's, in one Query.

        The indexes lag writes by a moment. A table without them is scanned.
        """
        return self._threads.page(owner, limit, cursor)

    def _thread_ids(self) -> Iterator[str]:
        page = self.list_threads(limit=200)
        while True:
            yield from (thread.thread_id for thread in page.items)
            if page.cursor is None:
                return
            page = self.list_threads(limit=200, cursor=page.cursor)

    def lock(
        self, thread_id: Any, *, wait: timedelta = _NO_WAIT, lease: timedelta | None = None
    ) -> AbstractContextManager[None]:
        """Be the thread's only locking writer for a `with` block.

        Raises `CONFLICT` if another caller still holds the lock after `wait`. A holder that stops writing for
        `lease` (by default until the deadline, or five minutes) can lose it, and its writes then raise.
        """
        return self._lock(thread_id, wait, lease).hold()

    def alock(
        self, thread_id: Any, *, wait: timedelta = _NO_WAIT, lease: timedelta | None = None
    ) -> AbstractAsyncContextManager[None]:
        return self._lock(thread_id, wait, lease).ahold()

    def _lock(self, thread_id: Any, wait: timedelta, lease: timedelta | None) -> ThreadLock:
        return ThreadLock(self.storage, layout.thread_pk(keys.as_id("thread_id", thread_id)), wait, lease)

    async def aget_tuple(self, config: "RunnableConfig") -> CheckpointTuple | None:
        return await self.storage.pool.run(self.get_tuple, config)

    async def alist(
        self,
        config: "RunnableConfig | None",
        *,
        filter: dict[str, Any] | None = None,
        before: "RunnableConfig | None" = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        async for found in self.storage.pool.iterate(
            self.list(config, filter=filter, before=before, limit=limit)
        ):
            yield found

    async def aput(
        self,
        config: "RunnableConfig",
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> "RunnableConfig":
        return await self.storage.pool.run(self.put, config, checkpoint, metadata, new_versions)

    async def aput_writes(
        self, config: "RunnableConfig", writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        await self.storage.pool.run(self.put_writes, config, writes, task_id, task_path)

    async def aget_delta_channel_history(
        self, *, config: "RunnableConfig", channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        return await self.storage.pool.run(self.get_delta_channel_history, config=config, channels=channels)

    async def aget_transcript(self, *, config: "RunnableConfig", ref: _TranscriptRef) -> _Transcript:
        return await self.storage.pool.run(self.get_transcript, config=config, ref=ref)

    async def adelete_thread(self, thread_id: str) -> None:
        await self.storage.pool.run(self.delete_thread, thread_id)

    async def aprune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        await self.storage.pool.run(self.prune, thread_ids, strategy=strategy)

    async def adelete_for_runs(self, run_ids: Sequence[str], *, thread_id: str | None = None) -> None:
        await self.storage.pool.run(self.delete_for_runs, run_ids, thread_id=thread_id)

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        await self.storage.pool.run(self.copy_thread, source_thread_id, target_thread_id)

    async def alist_threads(
        self, *, owner: Any = None, limit: int = 50, cursor: str | None = None
    ) -> Page[ThreadInfo]:
        return await self.storage.pool.run(self.list_threads, owner=owner, limit=limit, cursor=cursor)
