"""The dashboard, and the other routes that need no credential."""

from turnlog.aws.gateway import create_api_handler

handler = create_api_handler(["public", "dashboard"])
