"""One module per group of routes with the same IAM permissions. Each defines a `router`."""
