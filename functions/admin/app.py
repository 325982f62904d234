"""Keys, guardrails and the audit log."""

from turnlog.aws.gateway import create_api_handler

handler = create_api_handler(["admin"])
