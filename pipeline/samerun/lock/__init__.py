"""Resolve a plan into locks. Only this stage chooses versions; the others follow the locks."""
