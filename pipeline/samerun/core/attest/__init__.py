"""Keys and signatures, and the in-toto statements, layout and SBOMs that a bundle holds."""
