"""Storage on the host: the cache, trees of files, atomic writes, and helpers for threads."""
