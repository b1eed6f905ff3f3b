"""Errors, files, and the machinery of settings and pickles."""
