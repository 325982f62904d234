"""Exports conversations and turns as downloadable files."""
