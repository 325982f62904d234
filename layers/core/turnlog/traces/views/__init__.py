"""Display views of a turn: its outline, step diffs, Markdown and media."""
