"""Keep what a build compiled, for the next build."""
