"""API models of a turn's sources. Offsets are in code points."""

from typing import Literal

from msgspec import Struct

SourceKind = Literal["retrieval", "tool", "user", "instructions"]
ValueKind = Literal["amount", "figure", "date", "time", "id", "address", "text"]
ValueStatus = Literal["found", "computed", "unsourced", "unknown"]
Severity = Literal["warning", "note"]
TextRange = tuple[int, int]


class Source(Struct, gc=False):
    kind: SourceKind
    hit: int | None  # an index into the retrievals of the turn `turn_id`
    turn_id: str
    turn_index: int
    step_id: str | None
    name: str | None  # the document and chunk name, or the tool name
    text: str
    words: list[TextRange]  # the parts of `text` that match
    before: str  # context around `text`
    after: str


class Passage(Struct, gc=False, rename={"sources": "from"}):
    start: int
    end: int
    sources: list[Source]


class Value(Struct, gc=False, rename={"sources": "from"}):
    """A value in the answer or, if `step_id` is set, in the tool argument at `path`.

    `start` and `end` are offsets into that text.
    """

    text: str
    kind: ValueKind
    step_id: str | None
    path: str | None
    start: int
    end: int
    status: ValueStatus
    sources: list[Source]
    formula: str | None = None  # set for a computed value; `sources` then cites its terms
    tool: str | None = None


class Conflict(Struct, gc=False):
    """A value that the answer took from one hit, and that another hit contradicts."""

    text: str
    start: int
    end: int
    followed: Source
    other: Source


class Sources(Struct, gc=False):
    passages: list[Passage]
    values: list[Value]
    conflicts: list[Conflict]
    followed_hits: list[int]
    unknown: str | None  # what the trace lacks, if unsourced values may have unrecorded sources
    values_truncated: bool
