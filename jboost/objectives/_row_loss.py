"""Two mistakes in a loss for one row that JAX would let pass."""

from typing import Any

import jax
import numpy as np
from jax.experimental import checkify
from jax.extend import core

_checked: set[str] = set()  # the texts of programs whose indices are in range


def check_row_loss(loss: core.ClosedJaxpr, rows: int) -> None:
    """The last two arguments of `loss` are a margin and a label."""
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
    """Whether anything that depends on the margin has an axis of that length."""
    reached: set[Any] = {jaxpr.invars[-2]}
    for equation in jaxpr.eqns:
        if any(not isinstance(variable, core.Literal) and variable in reached for variable in equation.invars):
            if any(rows in getattr(variable.aval, "shape", ()) for variable in equation.outvars):
                return True
            reached.update(equation.outvars)
    return False


def _index_fault(loss: core.ClosedJaxpr) -> str | None:
    """Runs it once on zeros. JAX clamps an index that is out of range."""

    def zeros(x: Any) -> np.ndarray:
        return np.zeros(x.shape, x.dtype)

    constants = [zeros(x) if isinstance(x, jax.core.Tracer) else x for x in loss.consts]
    checked = checkify.checkify(core.jaxpr_as_fun(core.ClosedJaxpr(loss.jaxpr, constants)), checkify.index_checks)
    with jax.core.eval_context():
        return jax.jit(checked)(*map(zeros, loss.in_avals))[0].get()
