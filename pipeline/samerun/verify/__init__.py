"""Open, accept, compare and explain bundles, with no container, network or Unix-only module."""
