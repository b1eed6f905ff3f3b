"""Works out each tree's penalties, which may differ by output."""

import jax.numpy as jnp
from jax import Array, lax

from jboost._data.arrays import by_output, by_row
from jboost._kernels.grower.growing import Penalties
from jboost._model.margins import add_intercept
from jboost._numerics.exact import sum_in_order
from jboost._train.config import Config
from jboost._train.targets import Targets
from jboost.objectives._base import Gradients
from jboost.objectives._units import curvature_units


def penalties_by_tree(config: Config, targets: Targets, intercept: Array, gradients: Gradients) -> Array:
    """Stack the penalties by output and parallel tree. Default ones follow the unit of a custom objective."""
    plan, stacked = config.plan, config.rules.penalties
    stacked = jnp.broadcast_to(stacked, (plan.tree_outputs, *stacked.shape))
    if config.output_lambdas is None and config.relative_penalties is None:
        return stacked
    own = Penalties.unstack(stacked)
    if config.output_lambdas is not None:
        own = own._replace(reg_lambda=jnp.repeat(config.output_lambdas, plan.parallel))
    if config.relative_penalties is not None:
        no_trees = targets.layout.keep_sharded(jnp.zeros((plan.outputs, len(targets.labels)), jnp.float32), axis=1)
        margins = by_row(add_intercept(no_trees, intercept, targets.base_margin))
        grad, hess = (by_output(x).T for x in gradients(lax.stop_gradient(margins), None, None)[:2])
        units = curvature_units(grad, hess, targets.known_labels, targets.real_weights, config.plan.finds_loss_scale)
        of_lambda, of_hess = jnp.where(config.relative_penalties[:, None], jnp.repeat(units, plan.parallel)[None], 1)
        own = own._replace(reg_lambda=own.reg_lambda * of_lambda, min_hess=own.min_hess * of_hess)
    return jnp.stack(own, axis=-1)


def sketch_penalties(stacked: Array, size: int) -> Array:
    """Give each direction of a sketch the mean of the outputs' penalties, and no bounds."""
    mean = Penalties.unstack(sum_in_order(stacked.swapaxes(0, 1)) * (1 / stacked.shape[1]))
    gamma = Penalties.unstack(stacked).gamma[:, 0]
    free = mean._replace(reg_alpha=0 * mean.reg_alpha, gamma=gamma, max_weight=mean.gamma + jnp.inf)
    return jnp.repeat(jnp.stack(free, axis=-1)[:, None], size, axis=1)
