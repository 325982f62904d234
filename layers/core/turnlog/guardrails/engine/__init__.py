"""Traverses values and text, and replaces the detectors' matches."""
