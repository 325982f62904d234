"""A demo support agent for a fictional outdoor shop. It needs no account and uses only loopback."""
