"""Execute cells and turn what happened into verdicts."""
