"""Write signed bundles, and safely read bundles that come from other people."""
