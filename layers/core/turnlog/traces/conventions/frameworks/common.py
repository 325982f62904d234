"""Attribute names that many senders share, for labels and time to first token."""

from turnlog.traces.conventions.base import Convention

CONVENTION = Convention(
    names={
        "release": ("service.version",),
        "environment": ("deployment.environment.name", "deployment.environment"),
        "prompt_version": ("gen_ai.prompt.version",),
        "first_token_seconds": (
            "gen_ai.response.time_to_first_chunk",
            "gen_ai.client.operation.time_to_first_chunk",
            "gen_ai.server.time_to_first_token",
        ),
    },
)
