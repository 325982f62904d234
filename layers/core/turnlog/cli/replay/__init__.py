"""Replays a file of test cases and reports the results."""
