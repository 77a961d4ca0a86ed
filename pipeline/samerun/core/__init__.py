"""All that stored plans, locks and bundles freeze: their formats, and the decisions behind them.

This package does no I/O, and imports nothing else from samerun except `errors`.
"""
