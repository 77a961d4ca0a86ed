"""Execute cells on Dask workers, which share no disk with the client."""
