"""Options that have XLA run a stretch of rounds as one CUDA graph."""

from typing import Any

import jax
from jax.extend.core import Jaxpr, subjaxprs

Options = tuple[tuple[str, Any], ...]

# These are XLA's debug options, so they are used only with the versions of jax on which they have been tested.
TESTED_VERSIONS = ("0.11.",)
ONE_GRAPH = (
    ("xla_gpu_enable_command_buffer", "FUSION,CUSTOM_CALL,WHILE,CONDITIONAL,DYNAMIC_SLICE_FUSION"),
    ("xla_gpu_command_buffer_scheduling_mode", "CONCURRENT"),
)
UNROLLED = (("xla_gpu_command_buffer_unroll_loops", True),)


def can_make_graphs() -> bool:
    return jax.__version__.startswith(TESTED_VERSIONS)


def graph_options(stretch: Jaxpr) -> Options:
    """XLA unrolls every loop of fixed length or none, and fails on one that holds another loop or a branch.

    So it may unroll only where the loops over rounds and over a tree's levels are all there is.
    """
    return ONE_GRAPH + UNROLLED if _loops_and_branches(stretch) == 2 else ONE_GRAPH


def _loops_and_branches(jaxpr: Jaxpr) -> int:
    own = sum(equation.primitive.name in ("while", "scan", "cond") for equation in jaxpr.eqns)
    return own + sum(map(_loops_and_branches, subjaxprs(jaxpr)))
