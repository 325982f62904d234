"""Span attribute conventions of each sender. `SpanReader` is their only entry point."""
