"""Puts the outcomes of rounds into a model with the user's own shapes. An eager fit does so on the host."""

import dataclasses
import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jboost._data.schema import Schema
from jboost._jax.transforms import array_module, pad_axis, with_items, write_rounds
from jboost._kernels.ensembles import Ensemble, LinearLeaves
from jboost._model.model import Forest, Model, Sizes
from jboost._train.evaluation import Scores
from jboost._train.runner.state import Outcome
from jboost.objectives._base import Objective


@dataclasses.dataclass(frozen=True)
class ModelSpec:
    """What a fit's model has that its compiled rounds do not know."""

    sizes: Sizes  # of the new rounds
    schema: Schema
    set_names: tuple[str, ...]
    metric_labels: tuple[str, ...]
    has_base_margin: bool
    capacity: int | None = None  # of all rounds, if they are reserved

    def sizes_after(self, earlier: Model | None) -> Sizes:
        """Of the whole model. Its leaves are vectors only if they are in both parts."""
        sizes = self.sizes
        if earlier is not None:
            own = dict(
                rounds=sizes.rounds + earlier._sizes.rounds, is_vector=sizes.is_vector and earlier._sizes.is_vector
            )
            sizes = Sizes._make(map(max, sizes, earlier._sizes))._replace(**own)  # type: ignore[arg-type]
        return sizes._replace(rounds=self.capacity or sizes.rounds)

    def first_model(self, objective: Objective, intercept: Array, earlier: Model | None, xp: Any) -> Model:
        """The earlier model, if any, with the capacity for the new rounds."""
        sizes, no_scores = self.sizes_after(earlier), xp.zeros(0, np.float32)
        history = {name: dict.fromkeys(self.metric_labels, no_scores) for name in self.set_names}
        if earlier is not None:
            history = {
                name: history.get(name, {}) | earlier.history.get(name, {}) for name in history | earlier.history
            }
        model = Model(
            leaf_values=xp.zeros(sizes.shape, np.float32),
            intercept=intercept,
            n_rounds=xp.int32(0),
            best_round=xp.int32(-1),
            history=jax.tree.map(
                lambda scores: pad_axis(xp.asarray(scores)[: sizes.rounds], sizes.rounds, fill=np.nan), history
            ),
            objective=objective._with_digest(None),
            _forest=Forest.empty(sizes, xp),
            _schema=self.schema if earlier is None else earlier._schema,
            _needs_base_margin=self.has_base_margin,
            _classes=None if earlier is None else earlier._classes,
            _is_reserved=self.capacity is not None,
            _linear=LinearLeaves.empty(sizes.shape, sizes.terms, xp) if sizes.terms else None,
        )
        if earlier is None:
            return model
        kept = slice(min(earlier._sizes.rounds, sizes.rounds))
        model = _with_trees(model, kept, *jax.tree.map(lambda x: x[kept], (earlier._forest, earlier._ensemble)))
        return dataclasses.replace(model, n_rounds=earlier.n_rounds, best_round=earlier.best_round)

    def with_rounds(self, model: Model, records: Any, end_round: Array, best_round: Array) -> Model:
        """Add the first of the rounds that `KeepTrees` has recorded, so that the model has `end_round` rounds."""
        outcomes: Outcome = records.trees._replace(scores=records.summary)
        xp, nodes = array_module(model.leaf_values, outcomes, end_round), self.sizes.nodes
        rounds = model.n_rounds + xp.arange(len(outcomes.gain), dtype=np.int32)
        if xp is np:
            rounds = slice(model.n_rounds, end_round)
        else:  # what lies past the end is dropped
            rounds = jnp.where(rounds < end_round, rounds, rounds + len(model.leaf_values))
        trees, gain, cover = jax.tree.map(lambda x: x[:, :, :, :nodes], (outcomes.trees, outcomes.gain, outcomes.cover))
        routes = trees.routes._replace(categories=trees.routes.categories[..., : self.sizes.bitset_words])
        model = _with_trees(model, rounds, Forest(routes.unpacked(), gain, cover), trees)
        history = {name: dict(by_metric) for name, by_metric in model.history.items()}
        for (i, name), (j, label) in itertools.product(enumerate(self.set_names), enumerate(self.metric_labels)):
            history[name][label] = with_items(history[name][label], rounds, outcomes.scores[:, i, j])
        return dataclasses.replace(model, history=history, n_rounds=end_round, best_round=best_round)

    def named(self, scores: Array) -> Scores:
        """From [..., sets, metrics]."""
        return {
            name: {label: scores[..., i, j] for j, label in enumerate(self.metric_labels)}
            for i, name in enumerate(self.set_names)
        }


def _with_trees(model: Model, rounds: Any, forest: Forest, leaves: Ensemble) -> Model:
    """They may have fewer nodes, categories and terms than the model has the capacity for."""
    forest = forest.for_each_output(model._forest.gain.shape[1])
    routes, values, linear = model._ensemble.with_rounds(rounds, leaves._replace(routes=forest.routes))
    gain, cover = write_rounds((model._forest.gain, model._forest.cover), rounds, (forest.gain, forest.cover))
    return dataclasses.replace(model, _forest=Forest(routes, gain, cover), leaf_values=values, _linear=linear)
