"""Authentication with API keys and OIDC tokens."""
