"""Everything that applies a fitted model to a table, or describes it."""
