"""Pure functions on arrays, with no I/O."""
