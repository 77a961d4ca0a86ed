"""Run one command in one image, on Docker or on bubblewrap."""
