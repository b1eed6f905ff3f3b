"""The parts that `fit` is built from, as pure functions over the tuned kernels."""

from jboost._model.tree import Tree
from jboost.trees._grow import apply, grow
from jboost.trees._histogram import histogram

__all__ = ["Tree", "apply", "grow", "histogram"]
