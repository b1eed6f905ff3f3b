"""Target statistics, which stand in for categories in `auto_fit` and with `categorical_encoding="target"`."""
