"""Collect a run's files, check that they may be published, and seal them into a bundle."""
