"""JAX against PyTorch on the same weights and batches. docs/performance.md gives the method."""
