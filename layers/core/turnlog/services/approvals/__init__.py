"""Approval requests for tool calls, their decisions, and long polling for them."""
