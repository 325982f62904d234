"""Delivers turns to destinations."""

from turnlog.aws.workers import create_queue_handler

handler = create_queue_handler()
