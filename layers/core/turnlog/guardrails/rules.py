"""A tenant's scrubbing rules."""

from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StringConstraints

from turnlog.guardrails.engine.regex import check_pattern


def _check_key(name: str) -> str:
    if not any(character.isalnum() for character in name):
        raise ValueError("a key name needs at least one letter or digit")
    return name


KeyName = Annotated[
    str, StringConstraints(min_length=1, max_length=100), AfterValidator(_check_key)
]
PatternSource = Annotated[
    str, StringConstraints(min_length=1, max_length=500), AfterValidator(check_pattern)
]
AllowedValue = Annotated[str, StringConstraints(min_length=1, max_length=500)]


class Rules(BaseModel):
    """A tenant's additions and exceptions. The built-in rules always apply."""

    model_config = ConfigDict(extra="forbid")

    # Pydantic copies a default. A factory would have its signature inspected for every read.
    keys: list[KeyName] = Field(
        default=[], max_length=200, description="More names whose values are secret."
    )
    patterns: list[PatternSource] = Field(
        default=[], max_length=50, description="RE2 patterns; each match is removed."
    )
    allow: list[AllowedValue] = Field(
        default=[], max_length=200, description="Exact values, or key names, to keep."
    )
    pii: bool = Field(default=False, description="Also remove personal data.")
    mask_at_ingest: bool = Field(default=False, description="Scrub spans before storing them.")
