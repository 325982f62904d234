from msgspec import Struct
from pydantic import BaseModel

from turnlog.api.access import AGENT_PATH
from turnlog.api.dependencies import AgentId, ItemId, RequestContext, Scrub
from turnlog.api.filters import FilterParams
from turnlog.api.routing import Router
from turnlog.services.problems import detail, listing
from turnlog.services.problems.records import Problem, Status

router = Router("Problems")


class StatusChange(BaseModel, extra="forbid"):
    status: Status


class ChangedProblem(Struct):
    problem: Problem


@router.route("GET", f"{AGENT_PATH}/problems")
def list_problems(
    agent_id: AgentId, filters: FilterParams, context: RequestContext, scrub: Scrub = False
) -> listing.ProblemList:
    """List problems by descending impact.

    Filters keep the problems that include a matching turn.
    """
    return listing.list_problems(context, agent_id, filters, scrub=scrub)


@router.route("GET", f"{AGENT_PATH}/problems/{{id}}")
def get_problem(
    agent_id: AgentId, problem_id: ItemId, context: RequestContext, scrub: Scrub = False
) -> detail.ProblemDetail:
    """Return a problem's trend, distinguishing attributes, most affected users and examples."""
    return detail.get_problem_detail(context, agent_id, problem_id, scrub=scrub)


@router.route("PATCH", f"{AGENT_PATH}/problems/{{id}}")
def update_problem(
    agent_id: AgentId, problem_id: ItemId, change: StatusChange, context: RequestContext
) -> ChangedProblem:
    """Set the status. A resolved problem reopens if it recurs; an ignored one does not."""
    return ChangedProblem(listing.set_status(context, agent_id, problem_id, change.status))
