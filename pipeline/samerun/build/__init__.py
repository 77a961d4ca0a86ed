"""Work that needs a container: building images and wheels, and installing snapshots."""
