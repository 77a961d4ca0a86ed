"""Rebuild published wheels and sdists from their source, and compare them."""
