from anyio.to_thread import run_sync

from turnlog.api.access import CONVERSATION_PATH
from turnlog.api.dependencies import ConversationId, ListStart, Paging, RequestContext, Scrub
from turnlog.api.routing import Router
from turnlog.services.conversations import debug_log
from turnlog.services.findings import overview
from turnlog.services.redaction.turns import scrub_rows
from turnlog.services.turn_store.conversation_reader import ConversationReader

router = Router("Debug log")


@router.route("GET", f"{CONVERSATION_PATH}/debug-log")
async def list_turns(
    conversation_id: ConversationId,
    page: Paging,
    start: ListStart,
    context: RequestContext,
    sort: debug_log.SortOrder | None = None,
    scrub: Scrub = False,
) -> debug_log.DebugLog:
    """List turns, oldest first. `sort` orders the whole conversation by a metric, descending."""
    reader = ConversationReader.load(context, conversation_id)

    def load_page() -> debug_log.DebugLog:
        log = debug_log.list_turns(reader, page, sort, start)
        if scrub:
            scrub_rows(context, log.turns)
        return log

    # Reading an unsorted page inline costs about as much as a thread switch.
    runs_inline = reader.has_current_rows and not (scrub or sort or start.index)
    return load_page() if runs_inline else await run_sync(load_page)


@router.route("GET", f"{CONVERSATION_PATH}/findings")
def list_findings(
    conversation_id: ConversationId, context: RequestContext, scrub: Scrub = False
) -> overview.Findings:
    """List the turns that are outliers against the conversation's baseline."""
    return overview.list_findings(context, conversation_id, scrub=scrub)


@router.route("GET", f"{CONVERSATION_PATH}/overview")
def get_overview(conversation_id: ConversationId, context: RequestContext) -> overview.Overview:
    """Return medians, and the latency and cost of each turn."""
    return overview.build_overview(context, conversation_id)
