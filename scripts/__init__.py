"""The scripts behind `make stack` and `make invoke`."""
