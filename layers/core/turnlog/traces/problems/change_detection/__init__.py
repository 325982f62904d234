"""Detects when an agent's metrics changed, and in which slice of its turns."""
