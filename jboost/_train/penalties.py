"""Each tree's penalties, which may differ by output."""

import jax.numpy as jnp
from jax import Array, lax

from jboost._config.plan import Config
from jboost._data.arrays import by_output, by_row
from jboost._kernels.growing import Penalties
from jboost._model.margins import add_intercept
from jboost._train.targets import Targets
from jboost.objectives._base import BoundGradients
from jboost.objectives._units import curvature_units


def penalties_by_tree(config: Config, targets: Targets, intercept: Array, gradients: BoundGradients) -> Array:
    """Stacked, for the trees of a round. Those that the user left alone follow the unit of a custom objective."""
    plan, stacked = config.plan, config.rules.penalties
    stacked = jnp.broadcast_to(stacked, (plan.trees, *stacked.shape))
    if config.output_lambdas is None and config.default_penalties is None:
        return stacked
    own = Penalties.unstack(stacked)
    if config.output_lambdas is not None:
        own = own._replace(reg_lambda=jnp.repeat(config.output_lambdas, plan.parallel))
    if config.default_penalties is not None:
        no_trees = targets.layout.keep_sharded(jnp.zeros((plan.outputs, len(targets.labels)), jnp.float32), axis=1)
        margins = by_row(add_intercept(no_trees, intercept, targets.base_margin))
        grad, hess = (by_output(x).T for x in gradients(lax.stop_gradient(margins), None))
        units = curvature_units(grad, hess, targets.known_labels, targets.real_weights)
        units = jnp.repeat(jnp.where(config.default_penalties > 0, units, 1), plan.parallel)
        own = own._replace(reg_lambda=own.reg_lambda * units, min_hess=own.min_hess * units)
    return jnp.stack(own, axis=-1)
