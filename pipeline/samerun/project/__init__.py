"""The user's folder: the plan, its locks, the files that cells get, and our outputs."""
