"""Forks of a conversation, and the what-if runs that they start."""
