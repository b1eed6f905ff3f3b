"""How a model's trees lie in arrays. The arrays may be NumPy's or JAX's, and nothing here imports JAX."""
