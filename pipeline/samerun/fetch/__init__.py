"""Get archives by hash, through the user's own pip and conda settings."""
