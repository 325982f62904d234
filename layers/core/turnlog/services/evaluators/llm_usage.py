"""The prices, spend and daily budget of LLM evaluators."""

from msgspec import Struct

from turnlog.services.common.context import Context
from turnlog.services.grading.views import Spend
from turnlog.services.turn_store.conversation_reader import load_agent_settings
from turnlog.traces.conventions.usage import TokenUsage
from turnlog.traces.evaluation.definitions import LlmDefinition
from turnlog.traces.pricing.costs import LineItem, price_line_item, round_cents
from turnlog.traces.pricing.list_prices import compute_list_cost

NO_MODEL_MESSAGE = "No model is configured. Set TURNLOG_LLM_MODEL (on AWS, LlmModel)."
NO_PRICE_MESSAGE = (
    "daily_budget_cents: the model has no price. Add one in the agent's settings, "
    "or use daily_limit."
)
ESTIMATED_OUTPUT_TOKENS = 150

_DAY_SECONDS = 86_400


class ModelUsage(Struct):
    """An evaluator's spend, and the state of its calls to the model."""

    day: int = 0
    calls_today: int = 0
    cents_today: float = 0
    calls_total: int = 0
    cents_total: float = 0
    last_call_cents: float = 0  # as estimated before the call
    paused_until: float = 0
    throttle_count: int = 0  # consecutive
    error: str | None = None  # of the latest call; it quotes nothing from the endpoint
    last_graded_at: float = 0

    def advance_day(self, now: float) -> ModelUsage:
        if (day := int(now // _DAY_SECONDS)) > self.day:
            self.day, self.calls_today, self.cents_today = day, 0, 0
        return self

    def add_usage(self, call_count: int, cents: float) -> None:
        """Add `call_count` and `cents`, which are negative to release a reservation."""
        self.calls_today += call_count
        self.calls_total += call_count
        self.cents_today = max(0, self.cents_today + cents)
        self.cents_total = max(0, self.cents_total + cents)

    def get_budget_error(self, definition: LlmDefinition, call_cents: float | None) -> str | None:
        """Return why `definition` allows no further call that costs `call_cents`, or None."""
        if self.calls_today >= definition.daily_limit:
            return f"Today's budget of {definition.daily_limit} model calls is used up."
        if (budget_cents := definition.daily_budget_cents) is None:
            return None
        if call_cents is None:
            return NO_PRICE_MESSAGE
        if self.cents_today + call_cents > budget_cents:
            return f"Today's budget of {budget_cents:g} cents is used up."
        return None

    def build_spend(self, *, is_priced: bool) -> Spend:
        def to_cost(cents: float) -> float | None:
            return round_cents(cents) if is_priced or cents else None

        return Spend(
            self.calls_today, to_cost(self.cents_today), self.calls_total, to_cost(self.cents_total)
        )


def compute_call_cents(
    context: Context, agent_id: str, input_tokens: int, output_tokens: int = ESTIMATED_OUTPUT_TOKENS
) -> float | None:
    """Price a call by the settings of `agent_id` or the list price. Return None without either."""
    if not (model := context.deployment.settings.llm_model):
        return None
    usage = TokenUsage(input_tokens + output_tokens, input_tokens, output_tokens, 0, 0)
    list_cents = compute_list_cost(model, None, None, usage, int(context.store.now() * 1e9))
    line = LineItem(
        "model", model, 1, list_cents, input_tokens=input_tokens, output_tokens=output_tokens
    )
    return price_line_item(line, load_agent_settings(context, agent_id))[0]
