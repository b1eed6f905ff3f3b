"""Model files, parsed into NumPy arrays and plain values. Nothing here imports JAX."""
