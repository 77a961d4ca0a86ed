"""One module for each command, with its function and the EXAMPLES for its help."""
