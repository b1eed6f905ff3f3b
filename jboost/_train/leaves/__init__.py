"""How a tree's leaves get their values, once the tree has its shape.

A *leaf rule* is a function from a `GrownRound` to `Leaves`. `rules.py` has them all, and `choose_leaf_rule` picks one.
"""
