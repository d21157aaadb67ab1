"""Pure functions of arrays and plain sizes. Nothing here knows a setting, a file or a model."""
