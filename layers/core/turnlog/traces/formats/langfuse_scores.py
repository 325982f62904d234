"""Parses scores in the format of Langfuse's SDKs and exports."""

from typing import Any

from pydantic import ValidationError

from turnlog.errors import InvalidInputError
from turnlog.traces.analysis.scores import USER_FEEDBACK
from turnlog.traces.formats.turn_input import GivenScore

_FIELD_BY_DATA_TYPE = {"CORRECTION": "expected", "TEXT": "comment"}


def parse_langfuse_score(raw_score: dict[str, Any]) -> GivenScore:
    """Parse `raw_score`, or raise an error that names the invalid field but not its value."""
    name, value, data_type = (
        raw_score.get("name"),
        raw_score.get("value"),
        str(raw_score.get("dataType")),
    )
    if data_type not in ("NUMERIC", "BOOLEAN"):
        # In a download, `value` is then a category's number or a placeholder.
        value = raw_score.get("longStringValue") or raw_score.get("stringValue") or value
    fields = {
        "id": raw_score.get("id"),
        "name": USER_FEEDBACK if name == "user-feedback" else name,
        "comment": raw_score.get("comment"),
        _FIELD_BY_DATA_TYPE.get(data_type, "label" if type(value) is str else "value"): value,
        "step_id": raw_score.get("observationId"),
        "created_at": raw_score.get("timestamp"),
    }
    try:
        return GivenScore.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        raise InvalidInputError(
            f"{'.'.join(map(str, first['loc'])) or 'score'}: {first['msg']}."
        ) from error
