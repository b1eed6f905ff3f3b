"""Objectives that predict a whole distribution for each row, and are trained by the natural gradient."""

from typing import ClassVar

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jboost._common.errors import check_choice
from jboost._distributions.families import FAMILIES, Family
from jboost._links import LOWER_BOUNDS, distribution_parameters
from jboost._numerics.exact import weighted_mean
from jboost.objectives._base import OneLabelPerRow, Pair

MAX_STEP = 2  # the largest step of a parameter's logarithm, before the learning rate
SCORING_STEPS = 40  # the steps of Fisher scoring that lead from the labels' moments to the intercept


class Distribution(OneLabelPerRow):
    """An objective that predicts the parameters of a distribution, as `distribution` returns it.

    Its methods take the result of `predict`, with shape `[..., parameters]`.

    Examples:
        >>> normal = jboost.objectives.distribution("normal")
        >>> normal.quantile([[10.0, 2.0]], [0.16, 0.84]).round().tolist()
        [[8.0, 12.0]]
    """

    distribution: ClassVar[str]
    default_metric = "nll"
    _task = "distribution"

    @property
    def parameter_names(self) -> tuple[str, ...]:
        """The names of the distribution's parameters, in the order of the predictions' last axis."""
        return tuple(LOWER_BOUNDS[self.distribution])

    def mean(self, parameters: ArrayLike) -> Array:
        """Compute the mean of each row's distribution."""
        return self._family.mean(*self._split(parameters))

    def quantile(self, parameters: ArrayLike, level: ArrayLike) -> Array:
        """Compute each row's quantile, or `[rows, levels]` for a list of levels. A level outside (0, 1) gives NaN."""
        level, split = jnp.array(level, jnp.float32), self._split(parameters)
        level, *columns = jnp.broadcast_arrays(level, *(x.reshape(x.shape + (1,) * level.ndim) for x in split))
        is_valid = (level > 0) & (level < 1) & ~jnp.isnan(sum(columns))
        return jnp.where(is_valid, self._family.quantile(level, *columns), jnp.nan)

    def log_density(self, parameters: ArrayLike, y: ArrayLike) -> Array:
        """Compute the log density of each label, or a count's log probability. An impossible label gives -inf."""
        y, *columns = jnp.broadcast_arrays(jnp.array(y, jnp.float32), *self._split(parameters))
        is_possible = self._family.domain(y)[0] | jnp.isnan(y)
        return jnp.where(is_possible, self._family.log_density(jnp.where(is_possible, y, 1), *columns), -jnp.inf)

    def row_gradients(self, margins: Array, labels: Array) -> Pair:
        """Compute the gradient and the Fisher information, with which Newton's step is the natural gradient."""
        pairs = self._family.scores(labels, *self._split(self.inverse_link(margins)))
        # An outlier would ask for a step as large as its square. It counts as more information instead.
        hess = [
            jnp.maximum(fisher, jnp.abs(grad) / MAX_STEP if bound is not None else jnp.zeros_like(grad))
            for (grad, fisher), bound in zip(pairs, LOWER_BOUNDS[self.distribution].values())
        ]
        return jnp.stack([grad for grad, _ in pairs], axis=-1), jnp.stack(hess, axis=-1)

    def label_domain(self, labels: Array) -> tuple[Array, str]:
        return self._family.domain(labels)

    def link(self, predictions: Array) -> Array:
        pairs = zip(self._split(predictions), LOWER_BOUNDS[self.distribution].values())
        return jnp.stack([x if bound is None else jnp.log(x - bound) for x, bound in pairs], axis=-1)

    def inverse_link(self, margins: Array) -> Array:
        return distribution_parameters(self.distribution, self._checked(margins))

    def intercept(self, labels: Array, weights: Array | None = None) -> Array:
        def improve(_: Array, margin: Array) -> Array:
            # If XLA saw that all rows have one margin, it would round otherwise, and differently under `vmap`.
            margins = jnp.where(jnp.isnan(labels)[:, None], labels[:, None], margin[None])
            grad, hess = self.row_gradients(margins, labels)
            # The damping stops a parameter whose likelihood is flat, as for the degrees of freedom of normal noise.
            return margin - 0.5 * weighted_mean(grad, weights) / (weighted_mean(hess, weights) + 0.01)

        start = self.link(jnp.array(self._family.start(labels, weights), jnp.float32))
        return start if self.distribution.endswith("normal") else lax.fori_loop(0, SCORING_STEPS, improve, start)

    @property
    def _family(self) -> Family:
        return FAMILIES[self.distribution]

    @property
    def _outputs(self) -> int:
        return len(self.parameter_names)

    def _checked(self, parameters: ArrayLike) -> Array:
        if (array := jnp.array(parameters, jnp.float32)).shape[-1:] != (self._outputs,):
            raise ValueError(f"{self.name} has the parameters {self.parameter_names}, but got the shape {array.shape}")
        return array

    def _split(self, parameters: ArrayLike) -> tuple[Array, ...]:
        return jnp.unstack(self._checked(parameters), axis=-1)


def _objective_class(family: str) -> type[Distribution]:
    """Define the built-in objective of one family, which registers it."""
    members = {"name": f"distribution:{family}", "distribution": family, "__module__": __name__}
    return type(f"{family.title().replace('_', '')}Distribution", (Distribution,), members)


_OBJECTIVES = {family: _objective_class(family) for family in FAMILIES}


def distribution(name: str) -> Distribution:
    """Make an objective whose predictions are the parameters of a distribution for each row.

    Args:
        name: The distribution: "normal" (mean, deviation), "lognormal" (mean and deviation of the log), "student_t"
            (location, scale, degrees of freedom), "gamma" (mean, shape) or "negative_binomial" (mean, size).

    Returns:
        An objective for `Params`, with the methods `mean`, `quantile` and `log_density`.

    Examples:
        >>> X, y = np.arange(40.0).reshape(40, 1), np.r_[[-1, 1] * 10, [7, 13] * 10]
        >>> params = jboost.Params(objective=jboost.objectives.distribution("normal"), max_bin=2)
        >>> jboost.predict(jboost.fit(params, X, y), [[35.0]]).round().tolist()
        [[10.0, 3.0]]
    """
    check_choice("distribution", name, FAMILIES)
    return _OBJECTIVES[name]()
