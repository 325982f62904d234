"""Starts, shows and cancels replays, and manages evaluators."""

from turnlog.aws.gateway import create_api_handler

handler = create_api_handler(["replays", "evaluators"])
