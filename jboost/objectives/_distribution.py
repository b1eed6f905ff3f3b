"""A whole distribution for each row, by natural gradient."""

import typing
from typing import ClassVar

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jboost._common.errors import check_choice
from jboost._distributions.families import FAMILIES, Family
from jboost._numerics.exact import weighted_mean
from jboost.objectives._base import Objective, Pair
from jboost.objectives._registry import get, register

MAX_STEP = 2  # of a logarithm, before the learning rate
MAX_LOG = 80  # keeps a parameter within float32
SCORING_STEPS = 40  # from the moments to the intercept


class Distribution(Objective):
    """What `distribution` returns. Its methods take `predict`'s result, `[..., parameters]`.

    Examples:
        >>> normal = jboost.objectives.distribution("normal")
        >>> normal.quantile([[10.0, 2.0]], [0.16, 0.84]).round().tolist()
        [[8.0, 12.0]]
    """

    distribution: ClassVar[str]
    default_metric = "nll"

    @property
    def parameter_names(self) -> tuple[str, ...]:
        """In the order of the predictions' last axis."""
        return tuple(self._family.least)

    def mean(self, parameters: ArrayLike) -> Array:
        """Each row's mean."""
        return self._family.mean(*self._split(parameters))

    def quantile(self, parameters: ArrayLike, level: ArrayLike) -> Array:
        """Each row's quantile, or `[rows, levels]` for a list of levels. A level outside (0, 1) gives NaN."""
        level, split = jnp.array(level, jnp.float32), self._split(parameters)
        level, *columns = jnp.broadcast_arrays(level, *(x.reshape(x.shape + (1,) * level.ndim) for x in split))
        is_valid = (level > 0) & (level < 1) & ~jnp.isnan(sum(columns))
        return jnp.where(is_valid, self._family.quantile(level, *columns), jnp.nan)

    def log_density(self, parameters: ArrayLike, y: ArrayLike) -> Array:
        """Of each row's label, or the log of its probability for counts. Minus infinity for one that cannot occur."""
        y, *columns = jnp.broadcast_arrays(jnp.array(y, jnp.float32), *self._split(parameters))
        is_possible = self._family.domain(y)[0] | jnp.isnan(y)
        return jnp.where(is_possible, self._family.log_density(jnp.where(is_possible, y, 1), *columns), -jnp.inf)

    def row_gradients(self, margins: Array, labels: Array) -> Pair:
        """A leaf's Newton step with these is the natural gradient: the gradient over the Fisher information."""
        pairs = self._family.scores(labels, *self._split(self.inverse_link(margins)))
        # An outlier would ask for a step as large as its square. It counts as more information instead.
        hess = [
            jnp.maximum(fisher, jnp.abs(grad) / MAX_STEP if least is not None else jnp.zeros_like(grad))
            for (grad, fisher), least in zip(pairs, self._family.least.values())
        ]
        return jnp.stack([grad for grad, _ in pairs], axis=-1), jnp.stack(hess, axis=-1)

    def n_outputs(self, label_shape: tuple[int, ...]) -> int:
        self._check_one_label(label_shape)
        return len(self._family.least)

    def label_domain(self, labels: Array) -> tuple[Array, str]:
        return self._family.domain(labels)

    def link(self, predictions: Array) -> Array:
        pairs = zip(self._split(predictions), self._family.least.values())
        return jnp.stack([x if least is None else jnp.log(x - least) for x, least in pairs], axis=-1)

    def inverse_link(self, margins: Array) -> Array:
        pairs = zip(self._split(margins), self._family.least.values())
        return jnp.stack([x if least is None else least + jnp.exp(x.clip(-MAX_LOG, MAX_LOG)) for x, least in pairs], -1)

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

    def _split(self, parameters: ArrayLike) -> tuple[Array, ...]:
        if (array := jnp.array(parameters, jnp.float32)).shape[-1:] != (len(self._family.least),):
            raise ValueError(f"{self.name} has the parameters {self.parameter_names}, but got the shape {array.shape}")
        return jnp.unstack(array, axis=-1)

    def _check_outputs(self, outputs: int) -> None:
        if outputs != len(self._family.least):
            raise ValueError(
                f"its objective has {len(self._family.least)} parameters, but its trees have {outputs} outputs"
            )


@register
class Normal(Distribution):
    name, distribution = "distribution:normal", "normal"


@register
class LogNormal(Distribution):
    name, distribution = "distribution:lognormal", "lognormal"


@register
class StudentT(Distribution):
    name, distribution = "distribution:student_t", "student_t"


@register
class Gamma(Distribution):
    name, distribution = "distribution:gamma", "gamma"


@register
class NegativeBinomial(Distribution):
    name, distribution = "distribution:negative_binomial", "negative_binomial"


def distribution(name: str) -> Distribution:
    """An objective whose predictions are each row's parameters of a distribution.

    Args:
        name: "normal" (mean, deviation), "lognormal" (the same of the log), "student_t" (location, scale, degrees of
            freedom), "gamma" (mean, shape) or "negative_binomial" (mean, size).

    Returns:
        An objective for `Params`, with the methods `mean`, `quantile` and `log_density`.

    Examples:
        >>> X, y = np.arange(40.0).reshape(40, 1), np.r_[[-1, 1] * 10, [7, 13] * 10]
        >>> params = jboost.Params(objective=jboost.objectives.distribution("normal"), max_bin=2)
        >>> jboost.predict(jboost.fit(params, X, y), [[35.0]]).round().tolist()
        [[10.0, 3.0]]
    """
    check_choice("distribution", name, FAMILIES)
    return typing.cast(Distribution, get(f"distribution:{name}"))
