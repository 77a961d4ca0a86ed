"""Real counterparts for tests: wheels, a package index, and a user at the command line."""
