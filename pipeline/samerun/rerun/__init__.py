"""Take a verified bundle's inputs, to run it again, to try a fix against it or to unpack it."""
