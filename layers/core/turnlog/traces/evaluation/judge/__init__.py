"""The prompts of LLM evaluators, and the parsing of their responses."""
