"""Problem detection: changes in metrics, their titles and failure locations."""
