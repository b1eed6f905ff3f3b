"""Refuses, before anything is allocated, a fit whose arrays would be out of all proportion to its table."""

from jboost._config.params import Params
from jboost._forest.sizes import Sizes

ALWAYS_ALLOWED = 2**31  # bytes
MODEL_BYTES_A_CELL, MARGIN_BYTES_A_CELL = 2**10, 2**12  # of the table
MAX_FEATURES = 256  # Only so many count as cells: more make no tree larger, and may be a sparse table's.
BYTES_A_MARGIN = 40  # with its gradients, their fixed point and the lists of rows


def check_proportion(params: Params, sizes: Sizes, rows: int, features: int) -> None:
    cells, trees = rows * min(features, MAX_FEATURES), sizes.outputs * sizes.parallel
    by_round = "num_class" if params.num_class else "the outputs" if sizes.outputs > 1 else ""
    by_round = " and ".join(filter(None, [by_round, "num_parallel_tree" * (sizes.parallel > 1)]))
    if (needed := rows * trees * BYTES_A_MARGIN) > max(ALWAYS_ALLOWED, rows * features * MARGIN_BYTES_A_CELL):
        raise ValueError(
            f"{trees:,} trees a round would take {needed / 1e9:,.1f} GB for a table of {rows:,} x {features:,}. Lower "
            f"{by_round}."
        )
    if sizes.bytes > max(ALWAYS_ALLOWED, cells * MODEL_BYTES_A_CELL):
        categories = f" and {32 * sizes.bitset_words:,} categories" if sizes.bitset_words else ""
        raise ValueError(
            f"The model would take {sizes.bytes / 1e9:,.1f} GB for a table of {rows:,} x {features:,}: it has the "
            f"capacity for {sizes.rounds * trees:,} trees of {sizes.nodes:,} nodes{categories}, however few are grown. "
            f"Set max_leaves, or lower max_depth or n_rounds{f', or {by_round}' if by_round else ''}."
        )
