"""Conversations, settings, approvals, forks and explanations."""

from turnlog.aws.gateway import create_api_handler

handler = create_api_handler(
    ["conversations", "agent_settings", "approvals", "forks", "explain", "backfill"]
)
