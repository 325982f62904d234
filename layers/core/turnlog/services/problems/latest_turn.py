"""Reads the scrubbed text of a problem's title from its latest turn."""

from typing import NamedTuple

from turnlog.services.common.context import Context
from turnlog.services.findings.sources import load_attribution
from turnlog.services.problems.records import LatestTurnRef
from turnlog.services.redaction.secret_index import load_conversation_scrubber
from turnlog.services.redaction.turns import build_scrubbed_turn
from turnlog.services.turn_store.conversation_reader import find_conversation
from turnlog.services.turn_store.details import locate_turn
from turnlog.traces.findings.error_groups import list_origin_errors, normalize_error_message
from turnlog.traces.problems.change_detection.measures import Cause


class StepError(NamedTuple):
    kind: str
    name: str
    pattern: str


class LatestTurnReader:
    """Reads title text from `latest_turn`. Raises `NotFound` if it was deleted after indexing."""

    def __init__(self, context: Context, latest_turn: LatestTurnRef) -> None:
        self._turn_location = context, latest_turn.conversation_id, latest_turn.trace_id
        conversation = find_conversation(context, latest_turn.conversation_id)
        self.scrubber = load_conversation_scrubber(context, conversation)

    def find_error(self, step_id: str | None) -> StepError | None:
        """Return the normalized error of step `step_id`, or None if it has no error.

        The message is scrubbed first, because normalization could make a secret undetectable.
        """
        turn = build_scrubbed_turn(*locate_turn(*self._turn_location), self.scrubber)
        for step, kind, name, error in list_origin_errors(turn):
            if (step.id if step else None) == step_id:
                return StepError(kind, name, normalize_error_message(error))
        return None

    def find_conflict(self, measure: str, cause: Cause) -> tuple[str, str] | None:
        """Return the titles of the followed and the contradicting document, or None.

        `measure` must be `conflicting_sources`, and `cause` must specify one of the two documents.
        """
        if measure != "conflicting_sources" or not (document := dict(cause).get("document")):
            return None
        attribution = load_attribution(*locate_turn(*self._turn_location), self.scrubber)
        titles = [hit.document_name or hit.document_id for hit in attribution.turn.retrievals]
        for conflict in attribution.disagreements:
            followed, other = (
                None if side.context_text.hit is None else titles[side.context_text.hit]
                for side in (conflict.followed, conflict.other)
            )
            if followed and other and document in (followed, other):
                return followed, other
        return None
