"""Turn archives, commits, folders and patches into trees."""
