"""The pytest plugin of the early look."""
