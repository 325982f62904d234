"""Each module finds one family of secrets in text."""
