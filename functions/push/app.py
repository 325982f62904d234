"""Manages destinations and alerts, and starts deliveries."""

from turnlog.aws.gateway import create_api_handler

handler = create_api_handler(["push", "alerts"])
