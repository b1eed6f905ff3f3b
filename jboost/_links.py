"""The inverse links of the built-in objectives, which turn margins into predictions. This module needs no JAX.

Each takes float32 margins, `[rows]` for one output or `[rows, outputs]`, and answers in their own array library.
"""

import functools
import itertools
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from jboost._common.arrays import AnyArray, array_module

InverseLink = Callable[[AnyArray], AnyArray]

LEAST_GAP = 1e-6  # between two expectiles
MAX_LOG = 80  # keeps a distribution's parameter within float32
MAX_NETWORK = 8  # the most quantiles that a sorting network puts in order
# The parameters of each distribution, with their lower bounds. A bounded one's margin is the log of its excess.
LOWER_BOUNDS: dict[str, dict[str, float | None]] = {
    "normal": {"mean": None, "deviation": 0},
    "lognormal": {"mean of the log": None, "deviation of the log": 0},
    "student_t": {"location": None, "scale": 0, "degrees of freedom": 1},
    "gamma": {"mean": 0, "shape": 0},
    "negative_binomial": {"mean": 0, "size": 0},
}


def identity(margins: AnyArray) -> AnyArray:
    return margins


def exponential(margins: AnyArray) -> AnyArray:
    return array_module(margins).exp(margins)


def expm1(margins: AnyArray) -> AnyArray:
    return array_module(margins).expm1(margins)


def sigmoid(margins: AnyArray) -> AnyArray:
    if array_module(margins) is np:
        return 1 / (1 + np.exp(-margins))
    return sys.modules["jax"].nn.sigmoid(margins)  # the formula's own derivative would overflow


def softplus(margins: AnyArray) -> AnyArray:
    return array_module(margins).logaddexp(margins, 0)


def above_zero(margins: AnyArray) -> AnyArray:
    """Return 1 for a positive margin and 0 for any other. NaN stays NaN."""
    xp = array_module(margins)
    return xp.maximum(xp.sign(margins), 0)


def softmax(margins: AnyArray) -> AnyArray:
    xp, largest = array_module(margins), margins.max(axis=-1, keepdims=True)
    largest = largest if xp is np else sys.modules["jax"].lax.stop_gradient(largest)
    # The `where` keeps XLA from handing the maximum and the `exp` to a library that rounds in its own way.
    odds = xp.exp(margins - xp.where(xp.isnan(largest), np.nan, largest))
    return odds / sum_in_pairs(odds)


def sum_in_pairs(x: AnyArray) -> AnyArray:
    """Sum the last axis in a fixed order. XLA would pick a reduction's order by the shapes around it."""
    while (length := x.shape[-1]) > 1:
        half = length // 2
        sums = x[..., :half] + x[..., half : 2 * half]
        x = array_module(x).concatenate([sums, x[..., -1:]], axis=-1) if length % 2 else sums
    return x


def likeliest_class(margins: AnyArray) -> AnyArray:
    """Return the number of the first class that has the largest margin, or NaN if any margin is NaN."""
    xp, largest, classes = array_module(margins), margins.max(axis=-1, keepdims=True), margins.shape[-1]
    numbers = xp.broadcast_to(xp.arange(classes, dtype=np.int32), margins.shape)
    first = xp.where(margins == largest, numbers, classes).min(axis=-1)
    return xp.where(xp.isnan(largest[..., 0]), np.nan, first.astype(np.float32))


def ascending_quantiles(margins: AnyArray) -> AnyArray:
    """Sort each row's margins. On short rows, a sorting network is many times faster than XLA's sort."""
    xp = array_module(margins)
    if margins.shape[-1] > MAX_NETWORK:
        return xp.sort(margins, axis=-1)
    columns = _columns(margins)
    for sweep in range(len(columns)):
        for i in range(sweep % 2, len(columns) - 1, 2):
            left, right = columns[i : i + 2]
            columns[i : i + 2] = xp.where(right < left, right, left), xp.where(right < left, left, right)
    return xp.stack(columns, axis=-1)


def ascending_expectiles(margins: AnyArray) -> AnyArray:
    """Take the first margin as the lowest expectile, and each later one as a positive gap to the next."""
    first, *others = _columns(margins)
    expectiles = itertools.accumulate([first, *(LEAST_GAP + softplus(margin) for margin in others)])
    return array_module(margins).stack(list(expectiles), axis=-1)


def distribution_parameters(distribution: str, margins: AnyArray) -> AnyArray:
    xp, pairs = array_module(margins), zip(_columns(margins), LOWER_BOUNDS[distribution].values(), strict=True)
    return xp.stack([x if bound is None else bound + xp.exp(x.clip(-MAX_LOG, MAX_LOG)) for x, bound in pairs], axis=-1)


def _columns(margins: AnyArray) -> list[AnyArray]:
    return [margins[..., i] for i in range(margins.shape[-1])]


INVERSE_LINKS: dict[str, InverseLink] = {
    **dict.fromkeys(("reg:squarederror", "reg:squaredlogerror", "reg:pseudohubererror", "reg:absoluteerror"), identity),
    **dict.fromkeys(("binary:logitraw", "rank:pairwise", "rank:ndcg", "rank:map"), identity),
    **dict.fromkeys(("count:poisson", "reg:gamma", "reg:tweedie", "survival:cox", "survival:aft"), exponential),
    **dict.fromkeys(("binary:logistic", "reg:logistic"), sigmoid),
    **{f"distribution:{name}": functools.partial(distribution_parameters, name) for name in LOWER_BOUNDS},
    "reg:squaredlog1perror": expm1,
    "binary:hinge": above_zero,
    "multi:softprob": softmax,
    "multi:softmax": likeliest_class,
    "reg:quantileerror": ascending_quantiles,
    "reg:expectileerror": ascending_expectiles,
}
# Objectives of other libraries that jboost can only predict with. Any that is not listed predicts its margins.
IMPORTED_LINKS: dict[str, InverseLink] = {
    "lightgbm:sqrt": lambda margins: margins * abs(margins),
    "lightgbm:cross_entropy_lambda": softplus,
}
# The objectives that have an output for each number in a parameter, and the name of that parameter.
ALPHAS = {"reg:quantileerror": "quantile_alpha", "reg:expectileerror": "expectile_alpha"}


def find_inverse_link(name: str, settings: Mapping[str, Any]) -> InverseLink:
    """Find the inverse link of the built-in objective that has this name and these parameters."""
    if name in ALPHAS and np.size(alphas_of(name, settings)) == 1:
        return identity
    return INVERSE_LINKS[name]


def alphas_of(name: str, settings: Mapping[str, Any]) -> Any:
    """Return the levels of a quantile or an expectile objective, or raise if they were not given."""
    if (alphas := settings.get(ALPHAS[name])) is None:
        raise ValueError(f"{name} needs {ALPHAS[name]}, a number or an ascending list in [0, 1]")
    return alphas


def saved_inverse_link(record: Mapping[str, Any]) -> InverseLink | None:
    """Find the inverse link of an objective as a file stores it. Return None if that takes a user's code.

    Like JAX, the link overflows to infinity and passes NaN on without a warning.
    """
    name, link = record["name"], identity if record["predicts_margins"] else None
    # A user's class may have borrowed a built-in name. Its record is then incomplete, or holds a sample of its link.
    is_built_in = name in INVERSE_LINKS and record["complete"] and "link" not in record
    found = find_inverse_link(name, record["settings"]) if is_built_in else IMPORTED_LINKS.get(name, link)
    return found if found in (None, identity) else np.errstate(all="ignore")(found)
