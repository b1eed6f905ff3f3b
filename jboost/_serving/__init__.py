"""Applies a model to rows on the host. Nothing here imports JAX."""
