"""Ingest of OTLP, posted turns, scores and usage events."""
