"""The findings, baselines and sources of stored turns."""
