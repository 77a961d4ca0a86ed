"""One module for each command, with its function. Its help's examples are in ../examples.txt."""
