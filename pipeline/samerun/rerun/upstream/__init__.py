"""Ask the user's own indexes whether a bundle's locked files are upstream's. See `check`."""
