"""All that differs between Linux, macOS and Windows, as the machine that samerun runs on."""
