"""Listing, reading, streaming and deleting conversations."""
