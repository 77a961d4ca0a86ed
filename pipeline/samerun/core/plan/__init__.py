"""The plan, `samerun.toml`. These modules do no I/O."""
