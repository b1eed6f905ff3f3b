"""Checks a user's loss for two mistakes that JAX would let pass: an array of all rows, and an index out of range."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import checkify
from jax.extend import core

_checked: set[str] = set()  # the texts of programs whose indices are in range


def check_row_loss(loss: core.ClosedJaxpr, rows: int) -> None:
    """Raise if a traced loss holds either mistake. Its last two arguments are one row's margin and label."""
    margin, label = loss.in_avals[-2:]
    if rows > 1 and rows not in (*margin.shape, *label.shape) and _spreads_over(loss.jaxpr, rows):
        raise ValueError(
            f"The loss combines one row's margin with an array of {rows} entries, one for each row, and would sum over "
            "all rows. Put that array and the labels in a dict, and pass it as y: the loss then gets one row of each."
        )
    if ("dynamic_slice" in (text := str(loss)) or "gather" in text) and text not in _checked:
        if (fault := _index_fault(loss)) is not None:
            raise ValueError(
                f"The loss has an {fault.strip()} Its margin has shape {margin.shape}, which n_outputs sets, and its "
                f"label has shape {label.shape}."
            )
        _checked.add(text)


def _spreads_over(jaxpr: core.Jaxpr, rows: int) -> bool:
    """Return whether anything that depends on the margin has an axis of length `rows`."""
    reached: set[Any] = {jaxpr.invars[-2]}
    for equation in jaxpr.eqns:
        if any(not isinstance(variable, core.Literal) and variable in reached for variable in equation.invars):
            if any(rows in getattr(variable.aval, "shape", ()) for variable in equation.outvars):
                return True
            reached.update(equation.outvars)
    return False


def _index_fault(loss: core.ClosedJaxpr) -> str | None:
    """Run a loss once on zeros, and describe any index that is out of range, which JAX would clamp."""

    def value_or_zeros(x: Any) -> Any:
        try:
            return np.asarray(x)
        except TypeError:  # a tracer or a random key has no NumPy value
            return jnp.zeros(x.shape, x.dtype)

    with jax.core.eval_context():
        program = core.ClosedJaxpr(loss.jaxpr, list(map(value_or_zeros, loss.consts)))
        checked = checkify.checkify(core.jaxpr_as_fun(program), checkify.index_checks)
        error, _ = jax.jit(checked)(*(np.zeros(x.shape, x.dtype) for x in loss.in_avals))
        return error.get()
