"""The environment variables that connect an agent, and the CLI, to a server."""

_LOCAL_BATCH_LINES = "  export OTEL_BSP_MAX_EXPORT_BATCH_SIZE=64"
# Lambda limits a request to about 4.5 MiB. Small batches drain more slowly, so a burst needs a
# longer queue than the default of 2,048 spans. The dashboard prints the same settings.
_AWS_BATCH_LINES = """\
  export OTEL_BSP_MAX_EXPORT_BATCH_SIZE=8
  export OTEL_BSP_MAX_QUEUE_SIZE=16384"""


def format_exporter_settings(url: str, agent_key: str, *, is_aws: bool = False) -> str:
    # The specification requires an encoded space. The server accepts it undecoded, too.
    return f"""\
Where your agent runs:

  export OTEL_EXPORTER_OTLP_ENDPOINT={url}
  export OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf
  export OTEL_EXPORTER_OTLP_HEADERS=Authorization=Bearer%20{agent_key}
{_AWS_BATCH_LINES if is_aws else _LOCAL_BATCH_LINES}
  export OTEL_ATTRIBUTE_COUNT_LIMIT=4096

Or, if it uses Langfuse's SDK:

  export LANGFUSE_BASE_URL={url}
  export LANGFUSE_PUBLIC_KEY=turnlog
  export LANGFUSE_SECRET_KEY={agent_key}
"""


def format_connection_settings(url: str, owner_key: str, agent_key: str) -> str:
    return f"""\
{format_exporter_settings(url, agent_key)}
For the turnlog command:

  export TURNLOG_URL={url}
  export TURNLOG_KEY={owner_key}
"""
