"""Searches and counts an agent's turns, in the analytics index."""

from turnlog.aws.gateway import create_api_handler

handler = create_api_handler(["search", "problems"])
