"""`release --dist`: choose the files to upload, hold them to PyPI's rules, and write them."""
