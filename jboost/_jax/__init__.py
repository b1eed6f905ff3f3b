"""Helpers for JAX's transformations, and for moving arrays between host and device."""
