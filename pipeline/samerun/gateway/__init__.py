"""The gateway: a proxy on the host that forwards and records a cell's model requests.

It is the only way out of a cell that has model routes. Of these modules, only `listening`, `server`
and `replaying` need the `gateway` extra.
"""
