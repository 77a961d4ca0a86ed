"""What samerun writes down. These modules do no I/O."""
