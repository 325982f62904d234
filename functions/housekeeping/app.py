"""Finishes deletions, and expires approvals."""

from turnlog.aws.workers import queue_handler

handler = queue_handler()
