"""Users' arrays, data frames, sparse matrices and dicts, opened as NumPy arrays. Nothing here imports JAX."""
