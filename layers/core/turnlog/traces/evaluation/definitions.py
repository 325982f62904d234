"""The definition of each type of evaluator."""

from typing import Any, Literal

import msgspec
from msgspec import Struct

from turnlog.errors import InvalidInputError

type EvaluatorTypeName = Literal["rule", "llm", "learned"]
type Scope = Literal["turn", "conversation"]


class BaseDefinition(Struct, kw_only=True, tag_field="type"):
    scope: Scope = "turn"
    filter: dict[str, Any] = {}  # search filters; with conversation scope, of the last turn

    @property
    def type(self) -> EvaluatorTypeName:
        type_name: EvaluatorTypeName = self.__struct_config__.tag  # type: ignore[assignment]
        return type_name


class RuleDefinition(BaseDefinition, kw_only=True, tag="rule"):
    checks: dict[str, Any]


class LlmDefinition(BaseDefinition, kw_only=True, tag="llm"):
    instructions: str
    sample_rate: float = 0.02
    daily_limit: int = 1000  # model calls per UTC day
    daily_budget_cents: float | None = None


class LearnedDefinition(BaseDefinition, kw_only=True, tag="learned"):
    label_score: str = "verdict"


type Definition = RuleDefinition | LlmDefinition | LearnedDefinition

_DEFINITION_TYPES: dict[str, type[Definition]] = {
    "rule": RuleDefinition,
    "llm": LlmDefinition,
    "learned": LearnedDefinition,
}


def parse_definition(fields: dict[str, Any]) -> Definition:
    """Build the definition of `fields["type"]` from `fields`, whose values have valid types."""
    type_name = fields["type"]
    definition_type = _DEFINITION_TYPES[type_name]
    for name in sorted(fields.keys() - {"type", *definition_type.__struct_fields__}):
        raise InvalidInputError(f"{name}: not a field of an evaluator of type {type_name}.")
    for field in msgspec.structs.fields(definition_type):
        value = fields.get(field.name)
        if (value is None and field.required) or (type(value) is str and not value.strip()):
            raise InvalidInputError(
                f"{field.name}: an evaluator of type {type_name} needs a non-empty value."
            )
    definition: Definition = msgspec.convert(fields, definition_type)
    return definition
