"""Alert rules, their evaluation and their notifications."""
