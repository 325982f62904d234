"""Sends a replay's cases to the agent."""

from turnlog.aws.workers import create_queue_handler

handler = create_queue_handler()
