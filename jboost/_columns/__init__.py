"""The column steps, which turn a user's table into the columns that trees split. Nothing here imports JAX."""
