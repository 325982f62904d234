from turnlog.api.dependencies import RequestContext
from turnlog.api.routing import Router
from turnlog.services.ingest_diagnostics import report

router = Router("Ingest")


@router.route("GET", "/arrivals")
def get_arrivals(context: RequestContext) -> report.Arrivals:
    """Report traces that produced no turn, rejected data and missing fields, with remediations."""
    return report.build_arrivals_report(context)
