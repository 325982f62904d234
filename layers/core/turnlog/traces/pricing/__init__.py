"""Computes a turn's cost from its usage."""
