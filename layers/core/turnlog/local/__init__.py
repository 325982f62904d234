"""The single-machine host: SQLite, a data directory and an in-process worker."""
