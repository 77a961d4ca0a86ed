"""Compare a published wheel or sdist with a rebuilt one.

This code runs on the host and in an audit's cells. So it needs only Python 3.9's standard library.
"""
