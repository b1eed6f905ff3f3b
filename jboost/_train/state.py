"""What changes from round to round, and how it begins."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jboost._data.arrays import by_row
from jboost._errors import OnError, Report, require
from jboost._kernels import Backend
from jboost._model import Forest, Model
from jboost._params import Params
from jboost._predict.predict import with_start
from jboost._settings import capacity_of, value_of
from jboost._train.continuing import add_rounds, earlier_sums, with_earlier_rounds
from jboost._train.data import Targets
from jboost._train.evaluation import Watch, check_evaluations, metrics_of
from jboost._train.optimizer import RowOptimizer
from jboost._train.problem import Data, Problem
from jboost._transforms import Bundle, pytree, static
from jboost._tree.categories import set_words
from jboost._tree.rules import Capacity


@pytree
class State:
    """Boosting between two rounds, from `init` or `step`. It holds no data, and can be the carry of a `lax.scan`.

    Attributes:
        model: The trees so far.
    """

    model: Model
    _params: Params
    _sums: Array  # float32[outputs, rows]: what the trees add to each training margin
    _eval_sums: dict[str, Array]  # the same for each evaluation set that has rows of its own
    _watch: Watch | None
    _optimizer: RowOptimizer | None
    _key: Array  # uint32[2]
    _first_round: Array  # int32: the rounds of init_model
    _failed_round: Array  # int32: where gradients or leaves stopped being finite, or -1
    _eval_names: tuple[str, ...] = static()
    _has_base_margin: bool = static()
    _backend: Backend = static()
    _on_error: OnError = static()

    @property
    def _rounds_left(self) -> Array:
        return self._first_round + value_of(self._params.n_rounds) - self.model.n_rounds

    @property
    def _live(self) -> Array:
        live = (self._rounds_left > 0) & (self._failed_round < 0)
        return live if self._watch is None else live & (self._watch.rounds_left > 0)

    def _in_shards(self, data: Data) -> "State":
        """Says where the arrays belong, so that XLA leaves them there from round to round."""
        layout = data.targets.layout
        if layout.mesh is None:
            return self
        whole = layout.copy(dataclasses.replace(self, _sums=None, _eval_sums={}, _optimizer=None))  # type: ignore[arg-type]
        sums, eval_sums = layout.keep((self._sums, self._eval_sums), axis=1)
        return dataclasses.replace(whole, _sums=sums, _eval_sums=eval_sums, _optimizer=self._optimizer)

    def _report(self) -> Report:
        message = (
            "Gradients or leaf values became NaN or infinite in round {value}. Check the objective, or lower "
            "learning_rate, or set max_delta_step."
        )
        return require(self._failed_round < 0, self._failed_round, message)


def first_state(problem: Problem, optimizer: Any, on_error: OnError) -> tuple[State, Report]:
    return _first_state(Bundle.of(problem), optimizer, on_error)


@functools.partial(jax.jit, static_argnames=("optimizer", "on_error"))
def _first_state(bundle: Bundle, optimizer: Any, on_error: OnError) -> tuple[State, Report]:
    problem: Problem = bundle.open()
    report = problem.params._report()
    params = lax.optimization_barrier(problem.params)  # a constant would be folded, and round differently
    data, earlier, objective = problem.data, problem.init_model, params._objective()
    report += objective._report() + data.targets.report(objective) + check_evaluations(params, objective, data.sets)

    model, intercept_report = _empty_model(params, data)
    layout, sets = data.targets.layout, [evaluation for evaluation in data.sets if evaluation.table is not None]
    if earlier is None:
        sums, eval_sums = jax.tree.map(
            lambda rows: jnp.zeros((model.n_outputs, rows), jnp.float32),
            (layout.room, {s.name: s.targets.layout.room for s in sets}),
        )
        report += intercept_report
    else:
        model = with_earlier_rounds(model, earlier)
        if problem.table is None:
            sums = jnp.zeros((model.n_outputs, layout.room), jnp.float32)
            sums, cuts_report = add_rounds(sums, earlier, 0, data.bins, problem.backend)
            report += cuts_report
        else:
            sums = earlier_sums(earlier, problem.table, layout, problem.backend)
        eval_sums = {s.name: earlier_sums(earlier, s.table, s.targets.layout, problem.backend) for s in sets}

    margins = by_row(with_start(sums, model.intercept, data.targets.base_margin))
    state = State(
        model=model,
        _params=params,
        _sums=sums,
        _eval_sums=eval_sums,
        _watch=Watch.of(params, objective, data.sets) if params.early_stopping_rounds else None,
        _optimizer=None if optimizer is None else RowOptimizer.of(optimizer, margins),
        _key=problem.key,
        _first_round=model.n_rounds,
        _failed_round=jnp.int32(-1),
        _eval_names=tuple(evaluation.name for evaluation in data.sets),
        _has_base_margin=data.targets.base_margin is not None,
        _backend=problem.backend,
        _on_error=on_error,
    )
    return state._in_shards(data), layout.copy(report)


def _empty_model(params: Params, data: Data) -> tuple[Model, Report]:
    objective, rounds = params._objective(), capacity_of(params.n_rounds)
    outputs = objective.n_outputs(data.targets.labels.shape)
    intercept, report = _intercept(params, data.targets, outputs)
    shape = (rounds, outputs, params.num_parallel_tree, Capacity.of(params, data.bins.shape[0]).nodes)
    unscored = jnp.full(rounds, jnp.nan, jnp.float32)
    model = Model(
        leaf_values=jnp.zeros(shape, jnp.float32),
        intercept=intercept,
        n_rounds=jnp.int32(0),
        best_round=jnp.int32(-1),
        history={s.name: {metric.label: unscored for metric in metrics_of(params, objective)} for s in data.sets},
        objective=objective,
        _forest=Forest.empty(shape, set_words(data.bins._matrix)),
        _schema=data.bins._schema,
    )
    return model, report


def _intercept(params: Params, targets: Targets, outputs: int) -> tuple[Array, Report]:
    objective, score = params._objective(), params.base_score
    if targets.base_margin is not None:
        return jnp.zeros(outputs, jnp.float32), Report()
    if score is None:
        return jnp.broadcast_to(targets.intercept(objective), (outputs,)), Report()
    if jnp.shape(score) not in ((), (1,), (outputs,)):
        raise ValueError(
            f"base_score has shape {jnp.shape(score)}, but must be one number, or one for each of {outputs} outputs"
        )
    scores = jnp.broadcast_to(score, (outputs,))
    intercept = objective.link(scores)
    message = f"base_score must be a prediction that {objective.name} can make, but is {{value}}"
    return intercept, require(jnp.isfinite(intercept), scores, message)
