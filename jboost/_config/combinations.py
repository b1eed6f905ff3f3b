"""Kinds of tree that cannot go together."""

from typing import Any

from jboost.objectives import Objective
from jboost.objectives._quantile import RefitsLeaves


def check_kind_of_tree(params: Any, objective: Objective) -> None:
    is_full, is_vector = params.leaf_hessian == "full", params.multi_strategy == "multi_output_tree"
    needs_vectors = 'works on leaves that serve all outputs. Set multi_strategy="multi_output_tree".'
    is_monotone = any(item[1] if isinstance(item, tuple) else item for item in params.monotone_constraints or ())
    conflicts = {
        f"sketch_outputs {needs_vectors}": params.sketch_outputs and not is_vector,
        f'leaf_hessian="full" {needs_vectors}': is_full and not is_vector,
        f'leaf_hessian="full" needs a softmax or a loss from from_loss. {objective.name} gives only a diagonal.': (
            is_full and not objective._has_full_hessian
        ),
        'linear_tree fits each output by itself, so it cannot use leaf_hessian="full"': params.linear_tree and is_full,
        "linear_tree cannot keep monotone_constraints, since a leaf's line may cross its neighbour's": (
            params.linear_tree and is_monotone
        ),
        f"linear_tree fits its lines by the loss's curvature, and {objective.name} has none": (
            params.linear_tree and isinstance(objective, RefitsLeaves)
        ),
    }
    for message, applies in conflicts.items():
        if applies:
            raise ValueError(message)
