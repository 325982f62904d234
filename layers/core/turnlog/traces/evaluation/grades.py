"""The input and the output of grading."""

from typing import Protocol

from msgspec import Struct

from turnlog.traces.models import Turn
from turnlog.traces.replay.outcomes import Outcome


class SubjectTurn(Struct, gc=False):
    turn: Turn
    outcome: Outcome  # has the findings that need no baseline


# What an evaluator grades: one turn, or a conversation's turns, oldest first.
type Subject = list[SubjectTurn]


class Feature(Struct, gc=False):
    """A feature's contribution to a learned score. A negative `weight` lowers the score."""

    kind: str
    name: str
    weight: float


class Grade(Struct, gc=False):
    """The result of grading a subject.

    `value` is from 0 to 1, or None if the result is undecidable or grading failed with `error`.
    """

    value: float | None
    reason: str | None = None
    features: list[Feature] = []
    step_ids: list[str] = []  # the steps that `reason` cites
    error: str | None = None


class Grader(Protocol):
    """Grades in the calling process, without I/O."""

    @property
    def version(self) -> str:
        """An identifier that changes whenever the grade of an unchanged subject could change."""

    def grade(self, subject: Subject, *, explain: bool = False) -> Grade:
        """Grade `subject`. The reason and features are required only if `explain` is true."""
