"""Search and statistics across an agent's conversations."""
