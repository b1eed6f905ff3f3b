"""Using a fitted model."""
