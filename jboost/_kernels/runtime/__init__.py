"""Loads the native kernels, packs their arguments and launches them."""
