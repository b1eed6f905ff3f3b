"""Early stopping on the last metric of the last evaluation set."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jboost._common.arrays import AnyArray, array_module
from jboost._kernels.tables import FLOAT32
from jboost._numerics.exact import exact_mean
from jboost._train.config import Config
from jboost._train.runner.members import FOLD_AXIS


def worst_score(config: Config) -> np.float32:
    return FLOAT32.min if config.metrics and config.metrics[-1].maximize else FLOAT32.max


class Best(NamedTuple):
    """The best round so far. Without early stopping, that is the latest."""

    round: AnyArray  # int32
    score: AnyArray  # before the first, the worst that is finite
    patience_left: AnyArray  # int32: the rounds that may yet pass without a better one
    sums: AnyArray = None  # the carry's sums in that round, if they are wanted

    @classmethod
    def before(cls, best_round: AnyArray, config: Config) -> Self:
        return cls(best_round, worst_score(config), array_module(config.patience).maximum(config.patience, 1))

    def after(self, round: Array, scores: Array, sums: Array, live: Array, config: Config, over_folds: bool) -> "Best":
        """Take in a round's scores, which are float32[sets, metrics]. NaN is never the best."""
        if not scores.size:
            return self._replace(round=jnp.where(live, round, self.round))
        score = exact_mean(lax.all_gather(scores[-1, -1], FOLD_AXIS)) if over_folds else scores[-1, -1]
        no_better = score <= self.score if config.metrics[-1].maximize else score >= self.score
        no_better &= self.score != worst_score(config)  # the first score counts, even if it is infinite
        is_best = live & ((~jnp.isnan(score) & ~no_better) | (config.patience == 0))
        latest = Best(round, score, jnp.maximum(config.patience, 1), None if self.sums is None else sums)
        older = self._replace(patience_left=self.patience_left - live.astype(jnp.int32))
        return jax.tree.map(lambda a, b: jnp.where(is_best, a, b), latest, older)
