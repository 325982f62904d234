"""A tenant's scrubbing rules, applied to stored turns."""
