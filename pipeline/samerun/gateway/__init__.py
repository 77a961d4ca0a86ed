"""The recording gateway: a routed cell's only exit. Only `server` needs the `gateway` extra."""
