"""Read the plain sessions of a noxfile, without running it."""
