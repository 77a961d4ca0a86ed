"""Read Hatch's environments as data, without running Hatch or its plugins."""
