"""The roles allowed on each route, enforced by both the Lambda authorizer and the routes."""

from turnlog.errors import Forbidden
from turnlog.services.common.roles import (
    ANY_CREDENTIAL,
    DEBUG_ROLES,
    MANAGE_ROLES,
    READ_ROLES,
    WRITE_ROLES,
    Role,
)

AGENT_PATH = "/agents/{agentId}"
CONVERSATION_PATH = "/agents/conversations/{conversationId}"
TURN_PATH = f"{CONVERSATION_PATH}/debug-log/{{turnId}}"
AGENT_CONVERSATION = f"{AGENT_PATH}/conversations/{{conversationId}}"
EVALUATOR = f"{AGENT_PATH}/evaluators/{{name}}"

LANGFUSE_TRACES = "/api/public/otel/v1/traces"
LANGFUSE_PROJECTS = "/api/public/projects"
LANGFUSE_SCORES = "/api/public/scores"
LANGFUSE_INGESTION = "/api/public/ingestion"
LANGFUSE_MEDIA = "/api/public/media"
LANGFUSE_MEDIA_FILE = f"{LANGFUSE_MEDIA}/{{id}}"
LANGFUSE_TRACE_PAGE = "/project/{id}/traces/{turnId}"
OTLP_PATHS = ("/v1/traces", "/v1/logs", "/v1/metrics", LANGFUSE_TRACES)
# Browsers resend Basic credentials automatically, so only exporter routes accept them.
BASIC_AUTH_ROUTES = frozenset(
    {*OTLP_PATHS, LANGFUSE_PROJECTS, LANGFUSE_SCORES, LANGFUSE_INGESTION}
    | {LANGFUSE_MEDIA, LANGFUSE_MEDIA_FILE}
)

PAGE_PATHS = (
    "/",
    AGENT_PATH,
    f"{AGENT_PATH}/overview",
    f"{AGENT_PATH}/overview/problems/{{id}}",
    f"{AGENT_PATH}/search",
    f"{AGENT_PATH}/evals",
    f"{AGENT_PATH}/evals/{{id}}",
    f"{AGENT_PATH}/replay",
    f"{AGENT_PATH}/replay/{{id}}",
    f"{AGENT_PATH}/configure",
    AGENT_CONVERSATION,
    f"{AGENT_CONVERSATION}/debug",
    "/inbox",
    "/admin",
    "/admin/{page}",
)

# None marks a public route.
ROLES_BY_ROUTE: dict[tuple[str, str], frozenset[Role] | None] = {
    **{("GET", page): None for page in PAGE_PATHS},
    # API Gateway allows only one path variable name at each level.
    ("GET", "/static/{entry}"): None,
    ("GET", "/healthz"): None,
    ("GET", "/openapi.json"): None,
    ("GET", "/sign-in.json"): None,
    ("GET", "/me"): ANY_CREDENTIAL,
    **{("POST", path): WRITE_ROLES for path in OTLP_PATHS},
    ("GET", LANGFUSE_PROJECTS): WRITE_ROLES,
    ("POST", f"{AGENT_CONVERSATION}/turns"): WRITE_ROLES,
    ("POST", LANGFUSE_SCORES): WRITE_ROLES,
    ("POST", LANGFUSE_INGESTION): WRITE_ROLES,
    ("POST", LANGFUSE_MEDIA): WRITE_ROLES,
    ("PUT", LANGFUSE_MEDIA_FILE): None,  # its URL is signed
    ("PATCH", LANGFUSE_MEDIA_FILE): WRITE_ROLES,
    ("GET", LANGFUSE_TRACE_PAGE): None,
    ("POST", f"{TURN_PATH}/scores"): WRITE_ROLES,
    ("POST", f"{AGENT_PATH}/scores"): WRITE_ROLES,
    ("GET", "/arrivals"): DEBUG_ROLES,
    ("GET", "/agents"): READ_ROLES,
    ("GET", f"{AGENT_PATH}/conversations"): READ_ROLES,
    ("GET", CONVERSATION_PATH): READ_ROLES,
    ("DELETE", CONVERSATION_PATH): MANAGE_ROLES,
    ("GET", f"{CONVERSATION_PATH}/transcript"): READ_ROLES,
    ("GET", f"{CONVERSATION_PATH}/export"): READ_ROLES,
    ("GET", f"{CONVERSATION_PATH}/debug-log"): DEBUG_ROLES,
    ("GET", f"{CONVERSATION_PATH}/findings"): DEBUG_ROLES,
    ("GET", f"{CONVERSATION_PATH}/overview"): DEBUG_ROLES,
    ("GET", f"{CONVERSATION_PATH}/revision"): DEBUG_ROLES,
    ("GET", TURN_PATH): DEBUG_ROLES,
    ("GET", f"{TURN_PATH}/steps"): DEBUG_ROLES,
    ("GET", f"{TURN_PATH}/steps/{{stepId}}"): DEBUG_ROLES,
    ("GET", f"{TURN_PATH}/stream"): DEBUG_ROLES,
    ("GET", f"{TURN_PATH}/sources"): DEBUG_ROLES,
    ("GET", f"{TURN_PATH}/redactions"): DEBUG_ROLES,
    ("GET", f"{TURN_PATH}/explanation"): DEBUG_ROLES,
    ("POST", f"{TURN_PATH}/explanation"): DEBUG_ROLES,
    ("GET", f"{AGENT_PATH}/turns"): DEBUG_ROLES,
    ("GET", f"{AGENT_PATH}/turns/export"): DEBUG_ROLES,
    ("GET", f"{AGENT_PATH}/stats"): DEBUG_ROLES,
    ("GET", f"{AGENT_PATH}/scores"): DEBUG_ROLES,
    ("GET", "/find"): DEBUG_ROLES,
    ("GET", f"{AGENT_PATH}/problems"): DEBUG_ROLES,
    ("GET", f"{AGENT_PATH}/problems/{{id}}"): DEBUG_ROLES,
    ("PATCH", f"{AGENT_PATH}/problems/{{id}}"): DEBUG_ROLES,
    ("POST", f"{AGENT_PATH}/index/rebuild"): MANAGE_ROLES,
    ("GET", f"{AGENT_PATH}/settings"): DEBUG_ROLES,
    ("PATCH", f"{AGENT_PATH}/settings"): DEBUG_ROLES,
    ("POST", f"{AGENT_PATH}/usage-callback"): MANAGE_ROLES,
    ("GET", f"{AGENT_PATH}/unmatched-usage"): DEBUG_ROLES,
    ("POST", f"{CONVERSATION_PATH}/fork"): DEBUG_ROLES,
    ("GET", f"{CONVERSATION_PATH}/unguarded-tools"): DEBUG_ROLES,
    ("POST", f"{CONVERSATION_PATH}/messages"): DEBUG_ROLES,
    ("POST", f"{AGENT_PATH}/replays/estimate"): DEBUG_ROLES,
    ("POST", f"{AGENT_PATH}/replays"): DEBUG_ROLES,
    ("GET", f"{AGENT_PATH}/replays"): DEBUG_ROLES,
    ("GET", "/replays/{id}"): DEBUG_ROLES,
    ("POST", "/replays/{id}/cancel"): DEBUG_ROLES,
    ("GET", "/replays/{id}/cases"): DEBUG_ROLES,
    ("GET", f"{AGENT_PATH}/turns/cases"): DEBUG_ROLES,
    ("GET", f"{AGENT_PATH}/evaluators"): DEBUG_ROLES,
    ("GET", EVALUATOR): DEBUG_ROLES,
    ("PUT", EVALUATOR): DEBUG_ROLES,
    ("DELETE", EVALUATOR): DEBUG_ROLES,
    ("POST", f"{EVALUATOR}/runs"): DEBUG_ROLES,
    ("GET", f"{EVALUATOR}/disagreements"): DEBUG_ROLES,
    ("GET", f"{EVALUATOR}/review-queue"): DEBUG_ROLES,
    ("POST", f"{AGENT_PATH}/evaluator-estimate"): DEBUG_ROLES,
    ("POST", f"{AGENT_PATH}/evaluator-trials"): DEBUG_ROLES,
    ("GET", f"{AGENT_PATH}/evaluator-trials/{{id}}"): DEBUG_ROLES,
    ("GET", "/evaluator-templates"): DEBUG_ROLES,
    ("GET", f"{TURN_PATH}/evaluations"): DEBUG_ROLES,
    ("POST", f"{AGENT_CONVERSATION}/approvals"): WRITE_ROLES,
    ("POST", f"{AGENT_PATH}/guarded-calls"): WRITE_ROLES,
    ("GET", f"{AGENT_PATH}/tools"): DEBUG_ROLES,
    ("GET", "/approvals/{id}"): WRITE_ROLES,
    ("POST", "/approvals/{id}/withdraw"): WRITE_ROLES,
    ("GET", "/approvals"): DEBUG_ROLES,
    ("POST", "/approvals/{id}/decision"): DEBUG_ROLES,
    ("GET", "/guardrails"): MANAGE_ROLES,
    ("PUT", "/guardrails"): MANAGE_ROLES,
    ("PATCH", "/guardrails"): MANAGE_ROLES,
    ("POST", "/guardrails/preview"): MANAGE_ROLES,
    ("GET", f"{AGENT_CONVERSATION}/execution-trace/export"): DEBUG_ROLES,
    ("POST", f"{AGENT_CONVERSATION}/execution-trace/push"): DEBUG_ROLES,
    ("GET", "/deliveries"): DEBUG_ROLES,
    ("GET", "/deliveries/{id}"): DEBUG_ROLES,
    ("POST", "/deliveries/{id}/retry"): DEBUG_ROLES,
    ("GET", "/destinations"): DEBUG_ROLES,
    ("PUT", "/destinations/{name}"): MANAGE_ROLES,
    ("DELETE", "/destinations/{name}"): MANAGE_ROLES,
    ("POST", "/destinations/{name}/test"): MANAGE_ROLES,
    ("GET", "/alerts"): MANAGE_ROLES,
    ("PUT", "/alerts/{name}"): MANAGE_ROLES,
    ("DELETE", "/alerts/{name}"): MANAGE_ROLES,
    ("POST", "/alerts/{name}/test"): MANAGE_ROLES,
    ("GET", "/keys"): MANAGE_ROLES,
    ("POST", "/keys"): MANAGE_ROLES,
    ("DELETE", "/keys/{id}"): MANAGE_ROLES,
    ("GET", "/audit"): MANAGE_ROLES,
    ("GET", "/backfill"): DEBUG_ROLES,
}


def check_role(method: str, route: str, role: Role) -> None:
    allowed = ROLES_BY_ROUTE.get((method, route), frozenset())
    if allowed is not None and role not in allowed:
        raise Forbidden(
            f"The {role} role may not use this route. It is for: {', '.join(sorted(allowed))}."
        )
