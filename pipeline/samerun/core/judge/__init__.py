"""Turn the evidence that a cell left into its verdict. `verdicts.judge` is the entry point."""
