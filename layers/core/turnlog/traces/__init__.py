"""Pure functions that convert OTLP spans to turns and analyse them."""
