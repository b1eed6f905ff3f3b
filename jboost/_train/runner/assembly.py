"""Puts the outcomes of rounds into a model with the user's own shapes. An eager fit does so on the host."""

import dataclasses
import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jboost._columns.schema import Schema
from jboost._common.arrays import array_module, pad_axis, with_items
from jboost._forest.forest import Forest
from jboost._forest.sizes import Sizes
from jboost._model.model import Model
from jboost._train.evaluation import Scores
from jboost._train.runner.state import Outcome
from jboost.objectives._base import Objective


@dataclasses.dataclass(frozen=True)
class ModelSpec:
    """The names and sizes that a fit's model needs, and that its compiled rounds do not know."""

    sizes: Sizes  # of the new rounds
    schema: Schema
    set_names: tuple[str, ...]
    metric_labels: tuple[str, ...]
    has_base_margin: bool
    capacity: int | None = None  # of all rounds, if they are reserved

    def sizes_after(self, earlier: Model | None) -> Sizes:
        """Find the sizes with an earlier model's rounds added. The leaves are vectors only if both parts' are."""
        sizes = self.sizes
        if old := earlier and earlier._sizes:
            own = dict(rounds=sizes.rounds + old.rounds, is_vector=sizes.is_vector and old.is_vector)
            sizes = Sizes._make(map(max, sizes, old))._replace(**own)  # type: ignore[arg-type]
        return sizes._replace(rounds=self.capacity or sizes.rounds)

    def first_model(self, objective: Objective, intercept: Array, earlier: Model | None, xp: Any) -> Model:
        """Make the model before the first new round: any earlier trees, and the capacity for the new ones."""
        sizes, no_scores = self.sizes_after(earlier), xp.zeros(0, np.float32)
        history = {name: dict.fromkeys(self.metric_labels, no_scores) for name in self.set_names}
        if earlier is not None:
            history |= {name: history.get(name, {}) | curves for name, curves in earlier.history.items()}
        history = jax.tree.map(lambda x: pad_axis(xp.asarray(x)[: sizes.rounds], sizes.rounds, fill=np.nan), history)
        model = Model(
            intercept=intercept,
            n_rounds=xp.int32(0),
            best_round=xp.int32(-1),
            history=history,
            objective=objective._with_digest(None),
            _forest=Forest.empty(sizes, xp),
            _schema=self.schema if earlier is None else earlier._schema,
            _needs_base_margin=self.has_base_margin,
            _classes=None if earlier is None else earlier._classes,
            _is_reserved=self.capacity is not None,
        )
        if earlier is None:
            return model
        kept = earlier._forest.cut_to(sizes.rounds, sizes.nodes, sizes.bitset_words)
        forest = model._forest.with_rounds(slice(kept.sizes.rounds), kept)
        return dataclasses.replace(model, _forest=forest, n_rounds=earlier.n_rounds, best_round=earlier.best_round)

    def with_rounds(self, model: Model, records: Any, end_round: Array, best_round: Array) -> Model:
        """Add the first of the rounds that `KeepTrees` has recorded, so that the model has `end_round` rounds."""
        outcomes: Outcome = records.trees._replace(scores=records.summary)
        xp, trees = array_module(model._forest, outcomes, end_round), outcomes.trees
        rounds = model.n_rounds + xp.arange(len(outcomes.gain), dtype=np.int32)
        if xp is np:
            rounds = slice(model.n_rounds, end_round)
        else:  # what lies past the end is dropped
            rounds = jnp.where(rounds < end_round, rounds, rounds + model._sizes.rounds)
        new = Forest(trees.routes.unpacked(), outcomes.gain, outcomes.cover, trees.values, trees.linear)
        forest = model._forest.with_rounds(rounds, new.cut_to(len(new.gain), self.sizes.nodes, self.sizes.bitset_words))
        history = {name: dict(by_metric) for name, by_metric in model.history.items()}
        for (i, name), (j, label) in itertools.product(enumerate(self.set_names), enumerate(self.metric_labels)):
            history[name][label] = with_items(history[name][label], rounds, outcomes.scores[:, i, j])
        return dataclasses.replace(model, _forest=forest, history=history, n_rounds=end_round, best_round=best_round)

    def named(self, scores: Array) -> Scores:
        """Turn scores of [..., sets, metrics] into a dict by set and metric."""
        return {
            name: {label: scores[..., i, j] for j, label in enumerate(self.metric_labels)}
            for i, name in enumerate(self.set_names)
        }
