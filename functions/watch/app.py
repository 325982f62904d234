"""Waits for a turn or a conversation to change."""

from turnlog.aws.gateway import create_api_handler

handler = create_api_handler(["live"])
