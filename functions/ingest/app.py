"""Ingests spans, finished turns and scores."""

from turnlog.aws.gateway import create_api_handler

handler = create_api_handler(["ingest", "scores", "langfuse"])
