"""Run one command in one image, on Docker, Podman or bubblewrap."""
