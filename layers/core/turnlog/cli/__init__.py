"""The command line. Commands import their dependencies lazily, so that start-up is fast."""
