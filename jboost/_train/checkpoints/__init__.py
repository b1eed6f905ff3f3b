"""Keeps a long fit's progress on disk, and tells whether a later call is the same fit."""
