"""The formats of the files that samerun writes, such as locks and verdicts. No I/O happens here."""
