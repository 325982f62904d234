"""Returns one turn."""

from turnlog.aws.gateway import create_api_handler

handler = create_api_handler(["turn"])
