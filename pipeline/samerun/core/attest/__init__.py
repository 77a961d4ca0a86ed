"""Keys, signatures, and the standard statements that they sign."""
