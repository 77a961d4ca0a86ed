"""The model and the parser of the plan, `samerun.toml`. These modules do no I/O."""
