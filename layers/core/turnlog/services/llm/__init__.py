"""The client of the configured LLM."""
