"""A thread's rows: their keys and attributes. `docs/format.md` is the specification.

Within a namespace, checkpoints sort oldest first and pending writes newest first, with the thread's row
between them. So one range holds a checkpoint, everything newer, and all their pending writes.
"""

import base64
from typing import NamedTuple

from ..aws.items import Key, Row
from ..errors import invalid
from ..storage import keys, rows, shapes
from ..storage.objects import POINTER

KIND = "CHKPT"
THREAD_SK = "#T"
LOCK_SK = "#Y"
CHECKPOINT, THREAD, WRITES, TRANSCRIPT = "C", "T", "W", "X"
# Sorts after the separator, and no later than the first character of any segment.
PAST_SEPARATOR = "$"

# On every row but the lock's.
GENERATION = "g"
WRITTEN = "at"
WRITE_ID = "w"
# The logical end of a thread, or of a checkpoint that is no longer its namespace's newest.
EXPIRES = "x"

# On the thread's row.
BORN = "born"
HORIZON = "kept"
RECHECK = "recheck"

# On a checkpoint.
FRAME, REPLACEMENT, METADATA = "f", "r", "m"
PARENT = "p"
KEYFRAME = "k"
BASE = "base"
REVISION = "u"
HIDDEN = "hidden_at"
RUN = "run"
ORIGINS = "a"
FEEDERS = "n"
FRESH_START = "o"
TRANSCRIPTS = "t"

# On a task's pending writes, and on a transcript's entries.
ENTRIES = "v"
HEAD = "head"
FORK = "fork"

# All that retention looks at: no payloads.
OUTLINE = (
    *(GENERATION, WRITTEN, WRITE_ID, EXPIRES, rows.TTL, PARENT, KEYFRAME, BASE, REVISION, HIDDEN, RUN),
    *(ORIGINS, TRANSCRIPTS, FORK, HEAD),
    *(payload + POINTER for payload in (FRAME, REPLACEMENT, METADATA, ENTRIES)),
)

shapes.declare(
    KIND,
    *(FRAME, REPLACEMENT, METADATA, ENTRIES),
    attributes={
        "SK": shapes.matching(r"#[TY]|[^#]*#(C#[^#]+|W#[0-9A-V]+#[^#]*|X#[^#]*#[0-9]{12})"),
        **dict.fromkeys((GENERATION, PARENT, KEYFRAME, BASE, REVISION, RUN), shapes.text),
        **dict.fromkeys((WRITTEN, EXPIRES, BORN, HORIZON, RECHECK, HIDDEN, FEEDERS, HEAD), shapes.number),
        **dict.fromkeys(("ns", "task"), shapes.encoded_text),
        FRESH_START: lambda value: value is True,
        ORIGINS: shapes.map_of(shapes.text),
        TRANSCRIPTS: shapes.map_of(shapes.record(shapes.text, shapes.number, bool, least=2)),
        FORK: shapes.record(shapes.text, shapes.number),
    },
)

MAX_CHAIN_FRAMES = 64
_COMPLEMENT = bytes(range(255, -1, -1))


def thread_pk(thread_id: str) -> str:
    return keys.partition(KIND, thread_id)


def thread_key(pk: str) -> Key:
    return Key(pk, THREAD_SK)


def as_checkpoint_id(field: str, value: object) -> str:
    """Checkpoint ids give a thread its order, so unlike other ids they are never shortened."""
    text = keys.as_id(field, value)
    if not text or keys.original(text):
        raise invalid(field, f"must be 1 to {keys.MAX_SEGMENT_BYTES} bytes long, once it is escaped")
    return text


class Place(NamedTuple):
    """One namespace of one thread. Its methods give sort keys."""

    pk: str
    namespace: str
    """As a key's segment."""

    @classmethod
    def of(cls, row: Row) -> "Place":
        return cls(row["PK"], row["SK"].partition("#")[0])

    def key(self, sk: str) -> Key:
        return Key(self.pk, sk)

    def section(self, kind: str) -> str:
        return f"{self.namespace}#{kind}#"

    def section_end(self, kind: str) -> str:
        return f"{self.namespace}#{kind}{PAST_SEPARATOR}"

    def checkpoint(self, checkpoint_id: str) -> str:
        return self.section(CHECKPOINT) + keys.escape(checkpoint_id)

    def transcript(self, transcript: str, first: int | None = None) -> str:
        """The row whose entries start at `first` (0 for the row that creates it), or all rows' prefix."""
        return f"{self.section(TRANSCRIPT)}{transcript}#{'' if first is None else f'{first:012d}'}"


def writes_prefix(checkpoint_sk: str) -> str:
    """What the sort keys of a checkpoint's pending writes start with. Its order is the reverse of theirs."""
    namespace, _, escaped = checkpoint_sk.split("#")
    mirrored = base64.b32hexencode((escaped.encode() + b"\0").translate(_COMPLEMENT)).rstrip(b"=")
    return f"{namespace}#{WRITES}#{mirrored.decode()}#"


def writes_end(checkpoint_sk: str) -> str:
    return writes_prefix(checkpoint_sk)[:-1] + PAST_SEPARATOR


def prefix_of(row: Row) -> str:
    """What a row of pending writes or of a transcript shares with the others of its group."""
    sort_key: str = row["SK"]
    return sort_key[: sort_key.rindex("#") + 1]


def kind_of(row: Row) -> str:
    sort_key: str = row["SK"]
    return sort_key.partition("#")[2][:1]


def checkpoint_id_of(row: Row) -> str:
    return keys.unescape(row["SK"].rpartition("#")[2])


def parent_sk(row: Row) -> str | None:
    return Place.of(row).checkpoint(row[PARENT]) if PARENT in row else None


def base_sk(row: Row) -> str | None:
    """The checkpoint that a row's frame is encoded against; `None` for a keyframe."""
    return Place.of(row).checkpoint(row.get(BASE) or row.get(PARENT, "")) if KEYFRAME in row else None


def outline(row: Row) -> Row:
    return {name: row[name] for name in ("PK", "SK", *OUTLINE) if row.get(name) is not None}


def counts(row: Row, generation: str | None, now: float) -> bool:
    """Whether a row is part of the thread: of its generation, and not past DynamoDB's right to delete it."""
    return row.get(GENERATION) == generation and rows.kept_until(row) > now


def lapsed(row: Row | None, now: float) -> bool:
    """Whether the row's logical time is over."""
    return row is not None and rows.seconds_at(row, EXPIRES) <= now


def generation_of(thread: Row | None) -> str | None:
    return thread.get(GENERATION) if thread else None


def horizon_of(thread: Row) -> float:
    """Until when every namespace's newest checkpoint, and all it needs, is physically kept."""
    horizon: float = thread.get(HORIZON, rows.FOREVER)
    return horizon
