"""`Model`, and how a `model` argument is read."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jboost import objectives
from jboost._base.extensible import with_private_classes, without_private_classes
from jboost._base.pickling import Versioned, expanded_array, public_in, restored_arrays, shrunk_array
from jboost._base.settings import as_float32
from jboost._columns.encoder import Encoder, encoded_schema
from jboost._columns.inputs import DescribesInputs, numbered_classes
from jboost._columns.schema import Schema
from jboost._columns.step import Step
from jboost._common.arrays import static
from jboost._common.errors import explained
from jboost._common.xgboost_advice import refuse_booster_attribute
from jboost._data.binning.bins import Bins, check_bins
from jboost._forest.forest import Forest
from jboost._forest.sizes import Sizes
from jboost._jax.host import as_numpy_if_known, is_on_devices, on_device_of, on_host_if_cheap
from jboost._jax.transforms import pytree
from jboost._model.auto_report import AutoReport, OutOfFold
from jboost._model.tree import Tree, shaped_like, stacked
from jboost._tables.margins import lacks_base_margin
from jboost._tables.spelling import Category
from jboost.objectives import Objective
from jboost.objectives._registry import current_name, task_of

PLAIN_ARRAYS = ("intercept", "n_rounds", "best_round", "history")

jax.tree_util.register_dataclass(Forest)
jax.tree_util.register_dataclass(Encoder)


@public_in("jboost")
@pytree
class Model(Versioned, DescribesInputs):
    """Boosted trees: an immutable pytree. Under `vmap(fit)`, every array gains a leading batch axis.

    Attributes:
        leaf_values: What each node adds to the margin if it is a leaf, the learning rate included. It is
            `[rounds, outputs, parallel trees, nodes]`, with nodes numbered as in `predict(output="leaf")`.
        intercept: `[outputs]`, the margin before the first tree.
        n_rounds: How many rounds were grown.
        best_round: The last round that `predict` uses, counted from 0.
        history: `history[set][metric]` is an array by round.
        objective: What was minimised.
        feature_names: The names of the columns in the order of training, or None if the table had no names.
        feature_kinds: What each column holds: "number", "large_number" (which float32 is too coarse for), "category",
            "ordered_category", "datetime", "zoned_datetime", "time", "duration", or "unused".
        categories: The categories of each column that has some, by the column's name or else its position.
        out_of_fold: From `auto_fit`: a prediction for each training row by trees that never saw it, or NaN for a row
            that was never held out. It is None unless the model came from `auto_fit`.
        report: What `auto_fit` tried and kept. It is None unless the model came from `auto_fit`.

    Examples:
        >>> X, y = np.arange(8.0).reshape(8, 1), np.repeat([0.0, 4.0], 4)
        >>> stump = jboost.Params(n_rounds=1, max_depth=1, learning_rate=1, reg_lambda=0)
        >>> model = jboost.fit(stump, X, y)
        >>> model.intercept.tolist(), int(model.n_rounds)
        ([2.0], 1)
    """

    intercept: Array
    n_rounds: Array
    best_round: Array
    history: dict[str, dict[str, Array]]
    objective: Objective
    _forest: Forest
    _schema: Schema = static()
    _needs_base_margin: bool = static(default=False)  # whether training had one, so that the trees lack its part
    _is_reserved: bool = static(default=False)  # whether its capacity for rounds stays when training goes on
    _encoder: Encoder | None = None  # with one, the trees split its columns, and not those of `_schema`
    _out_of_fold: OutOfFold | None = None
    report: AutoReport | None = static(default=None)
    _classes: tuple[Category, ...] | None = static(default=None)  # the labels, unless they are 0, 1, 2 and so on

    if not TYPE_CHECKING:  # or a type checker would accept any attribute

        def __getattr__(self, name: str) -> Any:
            refuse_booster_attribute(name)
            return object.__getattribute__(self, name)

    def _with_classes(self, classes: Sequence[Any] | np.ndarray | None) -> "Model":
        """Return a copy that knows which labels its class numbers stand for."""
        own = tuple(() if classes is None else classes.tolist() if isinstance(classes, np.ndarray) else classes)
        is_plain = all(type(label) is int and label == number for number, label in enumerate(own))
        is_kept = not is_plain and len(own) == max(self.n_outputs, 2) and all(isinstance(x, Category) for x in own)
        return dataclasses.replace(self, _classes=own if is_kept else None)

    @property
    def leaf_values(self) -> Array:
        return self._padded(self._forest.values, of_leaves=True)

    @property
    def out_of_fold(self) -> Array | None:
        return None if self._out_of_fold is None else self._out_of_fold.by_row()

    def _padded(self, array: Array, of_leaves: bool = False) -> Array:
        if self._forest.extents is None:
            return array
        with on_device_of(array) as finish:  # on the host if it can be, where it compiles nothing
            return finish(self._forest.to_padded(on_host_if_cheap(array), of_leaves))

    @property
    def classes(self) -> tuple[Category, ...] | None:
        """The label of each class, in the order of the probabilities, or None if the model is no classifier."""
        return self._classes or numbered_classes(self.objective.name, self.n_outputs)

    @property
    def n_outputs(self) -> int:
        return self.intercept.shape[-1]

    @property
    def thresholds(self) -> Array:
        """The value at which each node splits, and 0 at other nodes. Smaller values go left.

        It has the shape of `leaf_values`, but one output if the leaves are vectors.
        """
        return self._padded(self._forest._routes.threshold)

    @property
    def trees(self) -> Tree:
        """The trees as a stack in the shape of `leaf_values`. The rounds from `n_rounds` on are lone leaves of 0."""
        check_constant_leaves(self, "trees")
        check_no_encoder(self, "trees")
        forest = self._forest.padded().for_each_output()
        return Tree._of(forest.routes, forest.values, forest.cover, forest.gain, self._schema)

    @classmethod
    def from_trees(cls, trees: Any, bins: Bins, *, objective: str | Objective, intercept: ArrayLike) -> "Model":
        """Make a model that adds up some trees.

        Args:
            trees: From `jboost.trees.grow`, as nested lists or one stack: `[rounds]`, `[rounds, outputs]` or
                `[rounds, outputs, parallel trees]`.
            bins: What they were grown on. The model takes its columns and categories.
            objective: A name or an `Objective`, whose link `predict` applies.
            intercept: The margin before the first tree: one number, or one for each output.

        Returns:
            A model that predicts, explains and saves like one from `fit`.
        """
        check_bins(bins)
        stack = stacked(trees)
        if (axes := stack.value.ndim - 1) > 3:
            raise ValueError(f"trees has shape {stack.value.shape[:-1]}, but may have at most three axes")
        if not stack._schema.reads_as(bins._schema):
            raise ValueError("The trees were grown on other columns or categories than these bins have")
        stack = jax.tree.map(lambda x: jnp.expand_dims(x, range(axes, 3)), stack)
        rounds, outputs = stack.value.shape[:2]
        if np.shape(intercept) not in ((), (1,), (outputs,)):
            raise ValueError(f"intercept has shape {np.shape(intercept)}, but the trees have {outputs} outputs")
        if isinstance(objective, str):
            is_multiclass = task_of(objective := current_name(objective)) == "multiclass"
            objective = objectives.get(objective, **({"num_class": outputs} if is_multiclass else {}))
        with explained("make this model"):
            objective._check_outputs(outputs)
        return cls(
            intercept=jnp.broadcast_to(jnp.array(intercept, jnp.float32), (outputs,)),
            n_rounds=jnp.int32(rounds),
            best_round=jnp.int32(rounds - 1),
            history={},
            objective=jax.tree.map(jnp.asarray, as_float32(objective)),
            _forest=Forest(stack._routes, stack.gain, stack.cover, stack.value),
            _schema=bins._schema,
        )

    @functools.cached_property
    def _inner(self) -> "Model":
        """The model of the table that the encoder gives. It is made once, so that its padded trees are kept."""
        if self._encoder is None:
            raise TypeError("The model has no encoder")
        schema = encoded_schema(self._encoder.columns, self._schema)
        return dataclasses.replace(self, _schema=schema, _encoder=None, history={}, _out_of_fold=None, report=None)

    @property
    def _steps(self) -> tuple[Step, ...]:
        """All the steps from a user's table to the columns that the trees split, in order."""
        return self._schema.steps if self._encoder is None else (*self._schema.steps, self._encoder)

    @property
    def _sizes(self) -> Sizes:
        return self._forest.sizes

    def _with_forest(self, forest: Forest) -> "Model":
        return dataclasses.replace(self, _forest=forest)

    def replace(
        self,
        *,
        leaf_values: ArrayLike | None = None,
        thresholds: ArrayLike | None = None,
        intercept: ArrayLike | None = None,
        n_rounds: ArrayLike | None = None,
        best_round: ArrayLike | None = None,
        history: dict[str, dict[str, Array]] | None = None,
        objective: Objective | None = None,
    ) -> "Model":
        """Return a copy with the attributes that are given changed. Arrays must keep their shapes."""
        forest = self._forest
        if leaf_values is not None:
            values = shaped_like(self, "leaf_values", leaf_values)
            forest = forest.replace(values=forest.from_padded(values, of_leaves=True))
        if thresholds is not None:
            forest = forest.replace(threshold=forest.from_padded(shaped_like(self, "thresholds", thresholds)))
        arrays = dict(intercept=intercept, n_rounds=n_rounds, best_round=best_round)
        changes: dict[str, Any] = {name: shaped_like(self, name, x) for name, x in arrays.items() if x is not None}
        changes |= {name: x for name, x in dict(history=history, objective=objective).items() if x is not None}
        return dataclasses.replace(self, **changes, _forest=forest)

    def _state(self) -> dict[str, Any]:
        return as_numpy_if_known({name: getattr(self, name) for name in PLAIN_ARRAYS}) | {
            "forest": {name: shrunk_array(x) for name, x in as_numpy_if_known(self._forest.arrays()).items()},
            "out_of_fold": self._out_of_fold and as_numpy_if_known(dict(vars(self._out_of_fold))),
            "objective": without_private_classes(self.objective),
            "features": self._schema.write(),
            "needs_base_margin": self._needs_base_margin,
            "is_reserved": self._is_reserved,
            "classes": self._classes,
            "encoder": self._encoder and as_numpy_if_known(self._encoder).state(),
            "report": self.report and dataclasses.asdict(self.report),
        }

    def _migrated(self, version: int, state: dict[str, Any]) -> dict[str, Any]:
        if version >= 2:
            return state
        linear = {f"linear/{name}": x for name, x in (state.get("linear") or {}).items()}
        by_row, report = state.get("out_of_fold"), state.get("report")
        return state | {
            "forest": state["trees"] | linear | {"leaf_values": state["leaf_values"]},
            "out_of_fold": None if by_row is None else vars(OutOfFold.of(by_row)),
            "classes": report and report["classes"],
        }

    def _restore(self, state: dict[str, Any]) -> None:
        forest = Forest.of_arrays({name: expanded_array(x) for name, x in state["forest"].items()})
        encoder, report, out_of_fold = state.get("encoder"), state.get("report"), state["out_of_fold"]
        model = Model(
            **restored_arrays({name: state[name] for name in PLAIN_ARRAYS}),
            objective=restored_arrays(with_private_classes(state["objective"])),
            _forest=restored_arrays(forest),
            _schema=Schema.restored(state["features"]),
            _needs_base_margin=state.get("needs_base_margin", False),
            _is_reserved=state.get("is_reserved", False),
            _encoder=encoder and restored_arrays(Encoder.restored(encoder)),
            _out_of_fold=out_of_fold and restored_arrays(OutOfFold(**out_of_fold)),
            report=report and AutoReport._of(report),
        )
        vars(self).update(vars(model._with_classes(state["classes"]) if state["classes"] else model))

    def __repr__(self) -> str:
        """Describe a model, or any pytree of its structure, such as a gradient."""
        facts, forest = [self.objective.name, f"{self.n_features} features"], self._forest
        if all(np.ndim(x) >= (1 if forest.extents else 4) for x in (forest.values, forest.gain, forest.routes.left)):
            sizes, batch = forest.sizes, forest.batch_shape
            facts += [f"{sizes.outputs} outputs"] * (sizes.outputs > 1) + [f"batch {batch}"] * bool(batch)
            counts = forest.routes.left, self.n_rounds, self.best_round
            if batch or not all(is_on_devices(x) and x.dtype == np.int32 for x in counts):
                facts.append(f"up to {sizes.rounds} rounds")
            else:
                facts += [f"{self.n_rounds} rounds", f"{(np.asarray(forest.routes.left) > 0).sum()} splits"]
                facts += [f"best round {self.best_round}"] * (int(self.best_round) + 1 != int(self.n_rounds))
        return f"Model({', '.join(facts)})"


def as_model(given: Any) -> Model:
    """Return a model or a stack of them as it is, or else the model of a fitted estimator."""
    model = given._fitted_model() if hasattr(given, "_fitted_model") else given
    if not isinstance(model, Model):
        library = type(given).__module__.partition(".")[0]
        cure = f" Read it with jboost.from_{library}." if library in ("xgboost", "lightgbm") else ""
        raise TypeError(f"Expected a jboost.Model or a fitted estimator, but got a {type(given).__name__}.{cure}")
    return model


def read_model(given: Any) -> Model:
    """Read a `model` argument. It must be one model whose arrays fit together, since kernels rely on the shapes."""
    model = as_model(given)
    forest = model._forest
    if forest.batch_shape:
        raise ValueError(
            f"This is a stack of models with shape {forest.batch_shape}. Use jax.vmap, or take one out with "
            "jax.tree.map(lambda x: x[i], models)."
        )
    expected = forest.expected_types(model.intercept.size)
    expected |= {"intercept": (model.intercept, "float32", (forest.sizes.outputs,))}
    expected |= {"n_rounds": (model.n_rounds, "int32", ()), "best_round": (model.best_round, "int32", ())}
    for name, (array, dtype, its_shape) in expected.items():
        if array.shape != its_shape or array.dtype != dtype:
            raise ValueError(
                f"The model's {name} is {array.dtype}{list(array.shape)}, but must be {dtype}{list(its_shape)}"
            )
    return model


def check_constant_leaves(model: Model, user: str) -> None:
    if model._forest.linear is not None:
        raise ValueError(f"The model has linear leaves, but {user} needs constant ones")


def trees_alone(model: Model) -> Model:
    """Return the model of the columns that its trees split, without any encoder."""
    return model if model._encoder is None else model._inner


def check_no_encoder(model: Model, user: str) -> None:
    if model._encoder is not None:
        raise ValueError(
            f"The model splits on target statistics or generated columns, but {user} needs trees that split the "
            "table's own columns"
        )


def check_base_margin(model: Model, base_margin: Any, name: str = "The model") -> None:
    if model._needs_base_margin and base_margin is None:
        raise lacks_base_margin(name)


def with_padded_trees(model: Model) -> Model:
    """Give a compact model the padded layout, in which training writes its rounds."""
    if model._forest.extents is None:
        return model
    with on_device_of(model._forest) as finish:
        return model._with_forest(finish(jax.tree.map(on_host_if_cheap, model._forest).padded()))
