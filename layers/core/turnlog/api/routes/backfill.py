from msgspec import Struct

from turnlog.api.dependencies import RequestContext
from turnlog.api.routing import Router
from turnlog.services.backfill import job
from turnlog.services.backfill.job import Backfill

router = Router("Administration")


class BackfillAnswer(Struct):
    backfill: Backfill


@router.route("GET", "/backfill")
def get_backfill(context: RequestContext) -> BackfillAnswer:
    """Return the progress of recomputing stored turns after an upgrade or a guardrails change."""
    return BackfillAnswer(job.get_backfill(context))
