"""JAX against PyTorch, on the same weights and examples. docs/performance.md gives the method."""
