"""What the C++ kernels share: building them, calling them from JAX, and their vector and matrix arithmetic."""
