"""Lists a conversation's turns, and reports ingest diagnostics."""

from turnlog.aws.gateway import create_api_handler

handler = create_api_handler(["debug_log", "arrivals"])
