"""Read tox's settings as data, without running tox or its plugins."""
