"""Turn results into text for people: short descriptions, Markdown and safe terminal output."""
