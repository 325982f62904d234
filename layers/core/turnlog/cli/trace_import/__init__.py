"""Parses and uploads trace files."""
