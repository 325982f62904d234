"""Indexes the turns that the table's stream reports as changed."""

from turnlog.aws.indexing import create_stream_handler

handler = create_stream_handler()
