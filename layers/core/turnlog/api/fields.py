"""Types that several request bodies share."""

from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StringConstraints

from turnlog import ids


def _validate_id_length(identifier: str) -> str:
    if ids.is_too_long(identifier):
        raise ValueError(f"an id may be {ids.MAX_ID_BYTES} bytes at most")
    return identifier


Id = Annotated[
    str,
    StringConstraints(min_length=1, max_length=ids.MAX_ID_BYTES),
    AfterValidator(_validate_id_length),
]

AllowUnguardedTools = Annotated[
    bool,
    Field(
        strict=True,
        description="Consents to the agent's unguarded tools running for real. Without it, an agent"
        " that has any gets a 409 that lists them in `unguarded_tools`.",
    ),
]


class Body(BaseModel):
    """Rejects unknown fields, because ignoring a misspelled one would change the request."""

    model_config = ConfigDict(extra="forbid")
