"""Decodes and encodes OTLP requests and spans."""
