"""Boosting: the public functions that train, and the runner that they share."""
