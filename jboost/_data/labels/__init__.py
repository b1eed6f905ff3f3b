"""Reads what a fit knows about its rows besides their features."""
