"""The rules that decide a cell's identity, status, attribution and reuse."""
