"""A fitted model."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jboost import objectives
from jboost._base.errors import explained
from jboost._base.pickling import Versioned, public_in, restored_arrays, stored_arrays
from jboost._base.settings import as_float32
from jboost._data.bins import Bins, check_bins
from jboost._data.schema import Category, Schema
from jboost._jax.transforms import array_module, is_traced, pytree, static
from jboost._kernels.ensembles import Ensemble, LinearLeaves
from jboost._kernels.routes import Routes
from jboost._model.auto_report import AutoReport
from jboost._model.encoder import Encoder
from jboost._model.tree import Tree, stacked
from jboost.objectives import Objective


class Sizes(NamedTuple):
    """The capacity of a model's arrays."""

    rounds: int
    outputs: int
    parallel: int  # trees of one round and output
    nodes: int
    bitset_words: int  # of a node's categories
    terms: int = 0  # of a linear leaf
    is_vector: bool = False  # whether each tree serves all outputs

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the leaves' values."""
        return self[:4]

    @property
    def tree_shape(self) -> tuple[int, ...]:
        return self.rounds, 1 if self.is_vector else self.outputs, self.parallel, self.nodes

    @property
    def bytes(self) -> int:
        of_leaves = 4 + (4 + 12 * self.terms if self.terms else 0)
        return math.prod(self.tree_shape) * (18 + 4 * self.bitset_words) + math.prod(self.shape) * of_leaves


@pytree
class Forest:
    """The shape of every tree, as [rounds, outputs, parallel trees, nodes]. With vector leaves, there is one output.

    The root is node 0, and children come after their parent. Unused nodes and rounds hold leaves.
    """

    _routes: Routes
    gain: Array  # float32, 0 at a leaf
    cover: Array  # float32: the Hessian sum

    def __post_init__(self) -> None:
        # Orbax cannot store an empty array.
        if getattr(getattr(self._routes, "categories", None), "shape", ())[-1:] == (0,):
            object.__setattr__(self, "_routes", self._routes._replace(categories=None))  # type: ignore[arg-type]

    @property
    def routes(self) -> Routes:
        """Over feature values."""
        if self._routes.categories is not None:
            return self._routes
        return self._routes._replace(categories=np.zeros((*self._routes.left.shape, 0), np.uint32))

    def for_each_output(self, outputs: int) -> "Forest":
        """A tree with vector leaves becomes one for each output. They share its gain and its cover equally."""
        if self.gain.shape[1] == outputs:
            return self
        arrays = self.routes, self.gain / outputs, self.cover / outputs
        return Forest(*jax.tree.map(lambda x: array_module(x).repeat(x, outputs, axis=1), arrays))

    @classmethod
    def empty(cls, sizes: "Sizes", xp: Any) -> "Forest":
        def zeros(dtype: Any, *more: int) -> Array:
            return xp.zeros((*sizes.tree_shape, *more), dtype)

        left = xp.full(sizes.tree_shape, -1, np.int32)
        routes = Routes(
            left, zeros(np.int32), zeros(np.float32), zeros(bool), zeros(bool), zeros(np.uint32, sizes.bitset_words)
        )
        return cls(routes, zeros(np.float32), zeros(np.float32))


@public_in("jboost")
@pytree
class Model(Versioned):
    """Boosted trees: an immutable pytree. Under `vmap(fit)`, every array gains a leading batch axis.

    Attributes:
        leaf_values: What each node adds to the margin if it is a leaf, the learning rate included. It is
            `[rounds, outputs, parallel trees, nodes]`, with nodes numbered as in `predict(output="leaf")`.
        intercept: `[outputs]`, the margin before the first tree.
        n_rounds: How many rounds were grown.
        best_round: The last round that `predict` uses, counted from 0.
        history: `history[set][metric]` is an array by round.
        objective: What was minimised.
        out_of_fold: From `auto_fit`: a prediction for each training row by trees that never saw it, or NaN for a row
            that was never held out. None for any other model, as is the next.
        report: From `auto_fit`: what it tried and kept.

    Examples:
        >>> X, y = np.arange(8.0).reshape(8, 1), np.repeat([0.0, 4.0], 4)
        >>> stump = jboost.Params(n_rounds=1, max_depth=1, learning_rate=1, reg_lambda=0)
        >>> model = jboost.fit(stump, X, y)
        >>> model.intercept.tolist(), int(model.n_rounds)
        ([2.0], 1)
    """

    leaf_values: Array
    intercept: Array
    n_rounds: Array
    best_round: Array
    history: dict[str, dict[str, Array]]
    objective: Objective
    _forest: Forest
    _schema: Schema = static()
    _needs_base_margin: bool = static(default=False)  # whether training had one, so that the trees lack its part
    _is_reserved: bool = static(default=False)  # whether its capacity for rounds stays when training goes on
    _linear: LinearLeaves | None = None
    _encoder: Encoder | None = None  # with one, the trees split its columns, and not those of `_schema`
    out_of_fold: Array | None = None
    report: AutoReport | None = static(default=None)
    _classes: tuple[Category, ...] | None = static(default=None)  # the labels, unless they are 0, 1, 2 and so on

    def _with_classes(self, classes: Sequence[Any] | np.ndarray | None) -> "Model":
        """Return a copy that knows which labels its class numbers stand for."""
        own = tuple(() if classes is None else classes.tolist() if isinstance(classes, np.ndarray) else classes)
        is_plain = all(type(label) is int and label == number for number, label in enumerate(own))
        is_kept = not is_plain and len(own) == max(self.n_outputs, 2) and all(isinstance(x, Category) for x in own)
        return dataclasses.replace(self, _classes=own if is_kept else None)

    @property
    def n_features(self) -> int:
        return self._schema.n_features

    @property
    def n_outputs(self) -> int:
        return self.intercept.shape[-1]

    @property
    def thresholds(self) -> Array:
        """Where each node splits, and 0 at other nodes. Smaller values go left.

        It has the shape of `leaf_values`, but one output if the leaves are vectors.
        """
        return self._forest._routes.threshold

    @property
    def trees(self) -> Tree:
        """A stack in the shape of `leaf_values`. The rounds from `n_rounds` on are lone leaves of 0."""
        check_constant_leaves(self, "trees")
        check_no_encoder(self, "trees")
        forest = with_scalar_leaves(self)._forest
        return Tree._of(forest.routes, self.leaf_values, forest.cover, forest.gain, self._schema)

    @classmethod
    def from_trees(cls, trees: Any, bins: Bins, *, objective: str | Objective, intercept: ArrayLike) -> "Model":
        """A model that adds up some trees.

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
            objective = objectives.get(objective, **({"num_class": outputs} if objective.startswith("multi:") else {}))
        with explained("make this model"):
            objective._check_outputs(outputs)
        return cls(
            stack.value,
            jnp.broadcast_to(jnp.array(intercept, jnp.float32), (outputs,)),
            jnp.int32(rounds),
            jnp.int32(rounds - 1),
            {},
            jax.tree.map(jnp.asarray, as_float32(objective)),
            Forest(stack._routes, stack.gain, stack.cover),
            bins._schema,
        )

    @functools.cached_property
    def _inner(self) -> "Model":
        """The model of the table that the encoder gives. It is made once, so that its padded trees are kept."""
        if self._encoder is None:
            raise TypeError("The model has no encoder")
        schema = self._encoder.schema(self._schema)
        return dataclasses.replace(self, _schema=schema, _encoder=None, history={}, out_of_fold=None, report=None)

    @property
    def _sizes(self) -> Sizes:
        rounds, groups, *others = self._forest.routes.categories.shape[-5:]
        outputs, terms = self.leaf_values.shape[-3], 0 if self._linear is None else self._linear.feature.shape[-1]
        return Sizes._make([rounds, outputs, *others, terms, groups < outputs])

    @property
    def _ensemble(self) -> Ensemble:
        return Ensemble(self._forest.routes, self.leaf_values, self._linear)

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
        """A copy with the attributes that are given changed. Arrays must keep their shapes."""

        def array(name: str, new: ArrayLike | None) -> Array:
            old = getattr(self, name)
            if new is None:
                return old
            if (new := jnp.array(new, old.dtype)).shape != old.shape:
                raise ValueError(f"{name} must keep its shape {old.shape}, but has shape {new.shape}")
            return new

        routes = self._forest._routes._replace(threshold=array("thresholds", thresholds))
        return dataclasses.replace(
            self,
            leaf_values=array("leaf_values", leaf_values),
            intercept=array("intercept", intercept),
            n_rounds=array("n_rounds", n_rounds),
            best_round=array("best_round", best_round),
            history=self.history if history is None else history,
            objective=self.objective if objective is None else objective,
            _forest=dataclasses.replace(self._forest, _routes=routes),
        )

    def _state(self) -> dict[str, Any]:
        names = "leaf_values", "intercept", "n_rounds", "best_round", "history", "out_of_fold"
        arrays = {name: getattr(self, name) for name in names}
        trees = self._forest._routes._asdict() | {"gain": self._forest.gain, "cover": self._forest.cover}
        linear = None if self._linear is None else dict(vars(self._linear))
        return stored_arrays(arrays | {"trees": trees, "linear": linear}) | {
            "objective": self.objective,
            "features": self._schema.state(),
            "needs_base_margin": self._needs_base_margin,
            "is_reserved": self._is_reserved,
            "classes": self._classes,
            "encoder": self._encoder and self._encoder.state(),
            "report": self.report and dataclasses.asdict(self.report),
        }

    def _restore(self, state: dict[str, Any]) -> None:
        arrays = restored_arrays(
            {name: value for name, value in state.items() if name not in ("features", "encoder", "report", "classes")}
        )
        vars(self)["_encoder"] = (encoder := state.get("encoder")) and Encoder.restored(encoder)
        vars(self)["report"] = (report := state.get("report")) and AutoReport._of(report)
        trees, flags = arrays.pop("trees"), ("needs_base_margin", "is_reserved")
        vars(self).update({f"_{flag}": arrays.pop(flag, False) for flag in flags})
        forest = Forest(Routes._make(trees[name] for name in Routes._fields), trees["gain"], trees["cover"])
        vars(self)["_linear"] = (linear := arrays.pop("linear", None)) and LinearLeaves(**linear)
        vars(self).update(arrays, _forest=forest, _schema=Schema.restored(state["features"]))
        vars(self)["_classes"] = self._with_classes(state.get("classes") or (report and report["classes"]))._classes

    def __repr__(self) -> str:
        """Of any pytree of this shape too, such as a gradient."""
        facts = [self.objective.name, f"{self.n_features} features"]
        shape: tuple[int, ...] = getattr(self.leaf_values, "shape", ())
        if len(shape) >= 4:
            *batch, rounds, outputs, _, _ = shape
            facts += [f"{outputs} outputs"] * (outputs > 1) + [f"batch {tuple(batch)}"] * bool(batch)
            counts = self._forest._routes.left, self.n_rounds, self.best_round
            if batch or is_traced(self) or not all(isinstance(x, Array) and x.dtype == np.int32 for x in counts):
                facts.append(f"up to {rounds} rounds")
            else:
                facts += [f"{self.n_rounds} rounds", f"{(np.asarray(self._forest.routes.left) > 0).sum()} splits"]
                facts += [f"best round {self.best_round}"] * (int(self.best_round) + 1 != int(self.n_rounds))
        return f"Model({', '.join(facts)})"


def as_model(given: Any) -> Model:
    """A model or a stack of them, or the one in a fitted estimator."""
    model = given._fitted_model() if hasattr(given, "_fitted_model") else given
    if not isinstance(model, Model):
        library = type(given).__module__.partition(".")[0]
        cure = f" Read it with jboost.from_{library}." if library in ("xgboost", "lightgbm") else ""
        raise TypeError(f"Expected a jboost.Model or a fitted estimator, but got a {type(given).__name__}.{cure}")
    return model


def read_model(given: Any) -> Model:
    """Reads a `model` argument. It must be one model whose arrays fit together, since kernels rely on the shapes."""
    model = as_model(given)
    shape = np.shape(model._forest.gain)
    if len(shape) > 4:
        raise ValueError(
            f"This is a stack of models with shape {shape[:-4]}. Use jax.vmap, or take one out with "
            "jax.tree.map(lambda x: x[i], models)."
        )
    if len(shape) < 4 or 0 in shape[1:]:
        raise ValueError(f"The model's trees have shape {shape}, but must be [rounds, outputs, parallel trees, nodes]")
    routes = model._forest.routes
    of_leaves = (shape[0], *model.intercept.shape[:1], *shape[2:]) if shape[1] == 1 and model.intercept.size else shape
    expected = {
        "left": (routes.left, "int32", shape),
        "feature": (routes.feature, "int32", shape),
        "threshold": (routes.threshold, "float32", shape),
        "missing_left": (routes.missing_left, "bool", shape),
        "categorical": (routes.categorical, "bool", shape),
        "categories": (routes.categories, "uint32", (*shape, *routes.categories.shape[-1:])),
        "cover": (model._forest.cover, "float32", shape),
        "leaf_values": (model.leaf_values, "float32", of_leaves),
        "intercept": (model.intercept, "float32", of_leaves[1:2]),
        "n_rounds": (model.n_rounds, "int32", ()),
        "best_round": (model.best_round, "int32", ()),
    }
    if (linear := model._linear) is not None:
        of_terms = (*of_leaves, *linear.feature.shape[-1:])
        expected |= {"constants": (linear.constant, "float32", of_leaves), "terms": (linear.feature, "int32", of_terms)}
        expected |= {"slopes": (linear.slope, "float32", of_terms), "origins": (linear.origin, "float32", of_terms)}
    for name, (array, dtype, its_shape) in expected.items():
        if array.shape != its_shape or array.dtype != dtype:
            raise ValueError(
                f"The model's {name} is {array.dtype}{list(array.shape)}, but must be {dtype}{list(its_shape)}"
            )
    return model


def check_constant_leaves(model: Model, user: str) -> None:
    if model._linear is not None:
        raise ValueError(f"The model has linear leaves, but {user} needs constant ones")


def with_scalar_leaves(model: Model) -> Model:
    forest = model._forest.for_each_output(model.n_outputs)
    return model if forest is model._forest else dataclasses.replace(model, _forest=forest)


def trees_alone(model: Model) -> Model:
    """As a model of the columns that its trees split."""
    return model if model._encoder is None else model._inner


def check_no_encoder(model: Model, user: str) -> None:
    if model._encoder is not None:
        raise ValueError(
            f"The model splits on target statistics or generated columns, but {user} needs trees that split the "
            "table's own columns"
        )


def check_base_margin(model: Model, base_margin: Any, name: str = "The model") -> None:
    if model._needs_base_margin and base_margin is None:
        raise ValueError(
            f"{name} was fitted with a base_margin, so its trees lack that part of each margin. Pass base_margin for "
            "these rows too, or base_margin=0 to ask for none."
        )
