"""JSON formats for importing and exporting turns."""
