"""A module for each use of the product."""
