"""A Python that has started, and waits for its job."""
