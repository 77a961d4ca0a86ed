"""Model routes: the gateway that forwards, records and replays a cell's model requests.

A run uses all this through `interface`. Only `listener`, `live_server` and `replay_server` need the
`gateway` extra.
"""
