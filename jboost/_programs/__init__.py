"""Compiled programs: the classes of sizes that share one, and where they are kept, in memory and on disk."""
