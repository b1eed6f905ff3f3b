"""Meshes, shards of rows, and agreement between processes."""
