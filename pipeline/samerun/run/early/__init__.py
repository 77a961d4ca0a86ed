"""The early look: try the tests most likely to fail, beside the cells that run them all."""
