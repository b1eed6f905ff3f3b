"""What every layer needs, and what must import without JAX, so that a model can be served without it."""
