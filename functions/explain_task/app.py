"""Explains a run, for the state machine."""

from turnlog.aws.explain_task import create_explain_handler

handler = create_explain_handler()
