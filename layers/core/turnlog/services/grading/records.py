"""The stored evaluators of an agent. They share one record, which the indexer reads per batch."""

from msgspec import Struct

from turnlog.errors import NotFound
from turnlog.services.common import storage_keys
from turnlog.services.common.context import Context
from turnlog.traces.evaluation.definitions import Definition


class Evaluator(Struct):
    agent_id: str
    name: str
    id: str  # random, so that a recreated evaluator inherits no data
    definition: Definition
    version: str  # a hash of the fields of `definition` that affect a score
    revision: int
    created_at: float
    updated_at: float
    # Conversations whose last activity was before the latest run count as idle.
    last_run_at: float = 0


class AgentEvaluators(Struct):
    by_name: dict[str, Evaluator] = {}


class Target(Struct, frozen=True):
    """The turn that receives a score: with conversation scope, the conversation's last."""

    conversation_id: str
    trace_id: str  # in hex; valid wherever a turn id is


def load_evaluators(context: Context, agent_id: str) -> dict[str, Evaluator]:
    key = storage_keys.get_evaluators_key(context.tenant, agent_id)
    return (context.store.get(key, AgentEvaluators) or AgentEvaluators()).by_name


def find_evaluator(context: Context, agent_id: str, name: str) -> Evaluator:
    if evaluator := load_evaluators(context, agent_id).get(name):
        return evaluator
    raise NotFound("No such evaluator.")
