"""Puts a table that has been read on its devices, and turns it into bins."""
