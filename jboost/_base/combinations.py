"""The one table of features that cannot be used together.

`Params._features` names those that some parameters ask for, and `Params` adds what its objective implies, such as
"quantile leaves". A function that cannot take all of them adds its own name.
"""

_NEEDS_VECTORS = '{first} works on leaves that serve all outputs. Set multi_strategy="multi_output_tree".'
_PLAIN_REFIT = "refit gives each leaf a plain Newton step. Leave out {first}."
_WHOLE_TABLE = "{first} needs the whole table at once, so it takes no bins, chunks or other processes"
STATISTICS = 'categorical_encoding="target"'
FULL_HESSIAN = 'leaf_hessian="full"'

CONFLICTS = [
    ("sketch_outputs", "scalar leaves", _NEEDS_VECTORS),
    (FULL_HESSIAN, "scalar leaves", _NEEDS_VECTORS),
    (FULL_HESSIAN, "a diagonal Hessian", "{first} needs a softmax or from_loss. {objective} gives only a diagonal."),
    (FULL_HESSIAN, "refit", _PLAIN_REFIT),
    ("linear_tree", FULL_HESSIAN, "{first} fits each output by itself, so it cannot use {second}"),
    ("linear_tree", "monotone_constraints", "{first} cannot keep {second}, since two linear leaves may cross"),
    ("linear_tree", "quantile leaves", "{first} fits linear leaves by the loss's curvature, and {objective} has none"),
    ("linear_tree", "trees.grow", "A Tree has one number in each leaf, so grow cannot take {first}. Use fit."),
    ("linear_tree", "refit", _PLAIN_REFIT),
    ("path_smooth", "refit", _PLAIN_REFIT),
    ("monotone_constraints", "refit", "refit cannot keep {first}, since new rows may reorder the leaves. Use fit."),
    ("DART", "refit", "refit cannot follow DART, which reweights trees. Leave out rate_drop and one_drop, or use fit."),
    (STATISTICS, "init_model", "{first} cannot continue from init_model, whose trees split on other columns"),
    (
        STATISTICS,
        "an unencoded table",
        "{first} works in fit, cross_validate and the estimators, but not with init and step",
    ),
    (STATISTICS, "a table in parts", _WHOLE_TABLE),
    (STATISTICS, "a sparse table", "{first} needs a dense table or a data frame, but X is sparse"),
]
_KINDS_OF_TABLE = ("a table in parts", "a sparse table")


def refuse_conflicts(*features: str, objective: str = "") -> None:
    """Raise if two of these features cannot be used together. `objective` is a name for the message."""
    for first, second, message in CONFLICTS:
        if first in features and second in features:
            error = TypeError if second in _KINDS_OF_TABLE else ValueError
            raise error(message.format(first=first, second=second, objective=objective))
