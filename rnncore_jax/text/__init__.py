"""From files and strings to padded arrays."""
