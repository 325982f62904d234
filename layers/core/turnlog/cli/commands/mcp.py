"""`turnlog mcp`."""


def mcp() -> None:
    """Let a coding agent debug runs, over MCP.

    The tools are read-only and scrubbed, and are served on standard input and output.
    """
    from turnlog.cli.client import Client
    from turnlog.cli.mcp_server import build_server

    build_server(Client()).run()
