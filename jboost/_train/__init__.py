"""Boosting: rounds of trees."""
