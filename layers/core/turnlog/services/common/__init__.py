"""Shared by all services: the request context, storage keys, jobs and the audit log."""
