"""Build OCI images from locked packages, to the same digest on any host."""
