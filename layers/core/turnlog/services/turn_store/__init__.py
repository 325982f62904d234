"""Writes and reads stored turns and conversations."""
