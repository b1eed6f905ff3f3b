"""The operations that grow a tree. `_tree/grow.py` calls them in turn."""
