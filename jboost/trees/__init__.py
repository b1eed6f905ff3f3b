"""The building blocks of `fit` as pure functions: grow one tree, apply it, and sum histograms."""

from jboost._model.tree import Tree
from jboost.trees._grow import apply, grow
from jboost.trees._histogram import histogram

__all__ = ["Tree", "apply", "grow", "histogram"]
