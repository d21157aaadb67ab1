"""Both models in PyTorch, written for speed. They do not import JAX; a config is a plain dictionary here."""
