"""One class per destination type, listed in `registry`."""
