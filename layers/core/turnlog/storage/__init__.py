"""The table and file store interfaces, each with a local and an AWS back end."""
