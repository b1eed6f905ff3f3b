"""`dump`, and the description of trees in words that the plots use too."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from jboost._columns.schema import Schema
from jboost._distributed.entry import unguarded
from jboost._forest.forest import Forest
from jboost._forest.nodes import LinearLeaves, Routes
from jboost._jax.bounded import bounded_jit
from jboost._jax.checks import require_concrete
from jboost._model.model import Model, read_model, trees_alone
from jboost._model.prepared import TreeBlock
from jboost._predict.paths import Paths, trees_in_use
from jboost._predict.query import rounds_to_use
from jboost._tables.spelling import Category


class Node(NamedTuple):
    """One node of a tree, ready to be shown."""

    number: int
    depth: int
    cover: float
    values: tuple[float, ...]  # of a leaf: one, unless they are a vector
    question: str | None = None  # of a split, as are the rest
    gain: float = 0.0
    yes: int = -1
    no: int = -1
    missing: int = -1
    formulas: tuple[str, ...] = ()  # of a linear leaf


@unguarded
def dump(model: Model, *, with_stats: bool = False, n_rounds: int | None = None) -> str:
    """Write the trees as text, with a line for each node and the names of columns and categories.

    Trees and nodes have the numbers that `predict(output="leaf")` gives them. A split reads `[bmi < 27.3]`,
    `[city in {'Lima', 'Oslo'}]` or `[age is present]`. A vector leaf reads `leaf=[1, -2]`, and a linear one
    `leaf=1 + 0.5 * bmi missing=2`, where the last number is what it adds if one of its features is missing.

    Args:
        model: From `fit`.
        with_stats: Whether to show gain and cover.
        n_rounds: Show only the first rounds. By default, those up to `model.best_round`.

    Returns:
        The text.

    Examples:
        >>> X, y = np.arange(8.0).reshape(8, 1), np.repeat([0.0, 4.0], 4)
        >>> stump = jboost.Params(n_rounds=1, max_depth=1, learning_rate=1, reg_lambda=0)
        >>> model = jboost.fit(stump, X, y)
        >>> print(jboost.dump(model).strip())
        intercept=2
        tree 0:
          0: [f0 < 4] yes=1 no=2 missing=2
            1: leaf=-2
            2: leaf=2
    """
    trees = Outline(model := read_model(model), n_rounds)
    lines = [f"intercept={' '.join(map(_exactly, np.asarray(model.intercept)))}"]
    for tree in range(len(trees)):
        lines.append(f"{trees.title(tree)}:")
        for node in trees.nodes(tree):
            text, stats = f"leaf={_listed(map(_exactly, node.values))}", f" cover={node.cover:.6g}"
            if node.formulas:
                text = f"leaf={_listed(node.formulas)} missing={_listed(map(_exactly, node.values))}"
            if node.question is not None:
                text = f"[{node.question}] yes={node.yes} no={node.no} missing={node.missing}"
                stats = f" gain={node.gain:.6g}{stats}"
            lines.append(f"{'  ' * (node.depth + 1)}{node.number}: {text}{stats if with_stats else ''}")
    return "\n".join(lines)


class Outline:
    """The trees in use, on the host, numbered by round, output and parallel tree."""

    def __init__(self, model: Model, n_rounds: int | None = None) -> None:
        require_concrete(
            (model, n_rounds), "Trees cannot be shown inside jit or vmap. Return the model, and show it afterwards."
        )
        rounds = rounds_to_use(model := trees_alone(model), n_rounds)
        self.rounds: dict[int, tuple[Paths, Forest, int]] = {}  # each one's block of trees, and its place in that
        used = int(np.clip(int(model.best_round) + 1 if rounds is None else rounds, 0, model._sizes.rounds))
        for numbers, forest in jax.device_get(model._forest).blocks():
            block = TreeBlock(forest, (numbers < used).sum(dtype=np.int32))
            paths = jax.device_get(_trees_in_use(block, model.n_features))
            self.rounds |= {number: (paths, forest, place) for place, number in enumerate(numbers.tolist())}
        self.shape = (used, *model._sizes.tree_shape[1:3])
        self.names, self.categories = feature_names(model._schema), model._schema.categorical
        self.schema, self.knots = model._schema, model._schema.knots

    def __len__(self) -> int:
        return int(np.prod(self.shape))

    def title(self, tree: int) -> str:
        round, output, _ = np.unravel_index(tree, self.shape)
        if self.shape[1:] == (1, 1):
            return f"tree {tree}"
        return f"tree {tree} (round {round}{f', output {output}' if self.shape[1] > 1 else ''})"

    def nodes(self, tree: int, max_categories: int | None = None) -> Iterator[Node]:
        """List a tree's nodes depth first, with "yes" before "no". A question names at most so many categories."""
        round, *others = np.unravel_index(tree, self.shape)
        paths, forest, place = self.rounds[int(round)]
        index = place, *others
        todo = [0]
        while todo:
            number = todo.pop()
            at: tuple = (*index, number)
            leaves = [(at[0], at[1] + output, *at[2:]) for output in range(paths.values.shape[1] // self.shape[1])]
            values = tuple(float(paths.values[leaf]) for leaf in leaves)
            node = Node(number, int(paths.depth[at]), float(forest.cover[at]), values)
            if (left := int(paths.routes.left[at])) >= 0:
                question, yes_is_right = self._question(paths.routes, at, max_categories)
                yes, no = (left + 1, left) if yes_is_right else (left, left + 1)
                missing = left if paths.routes.missing_left[at] else left + 1
                node = node._replace(question=question, gain=float(forest.gain[at]), yes=yes, no=no, missing=missing)
                todo += [no, yes]
            elif forest.linear is not None and any((forest.linear.feature[leaf] >= 0).any() for leaf in leaves):
                node = node._replace(formulas=tuple(self._formula(forest.linear, leaf) for leaf in leaves))
            yield node

    def thresholds(self, feature: int) -> np.ndarray:
        """List the distinct thresholds of the splits on a feature."""
        blocks = {id(paths): paths.routes for paths, _, _ in self.rounds.values()}.values()
        return np.unique(np.concatenate([x.threshold[(x.left >= 0) & (x.feature == feature)] for x in blocks]))

    def _formula(self, linear: LinearLeaves, at: tuple) -> str:
        terms = [_exactly(linear.constant[at])]
        for feature, slope, origin in zip(linear.feature[at], linear.slope[at], linear.origin[at]):
            if feature >= 0:
                name = f"place({self.names[feature]})" if feature in self.knots else self.names[feature]
                terms.append(f"{_exactly(slope)} * {f'({name} - {_exactly(origin)})' if origin else name}")
        return " + ".join(terms)

    def _question(self, routes: Routes, at: tuple, max_categories: int | None) -> tuple[str, bool]:
        """Put a split into words, and say whether "yes" leads to the right child."""
        feature, threshold = int(routes.feature[at]), float(routes.threshold[at])
        name = self.names[feature]
        if routes.categorical[at] and routes.categories.shape[-1]:
            bits = np.unpackbits(np.asarray(routes.categories[at], "<u4").view(np.uint8), bitorder="little")
            categories, codes = self.categories.get(feature), np.flatnonzero(bits).tolist()
            chosen = [categories[code] for code in codes if code < len(categories)] if categories else codes
            shown = [repr(category) for category in chosen[:max_categories]]
            if len(shown) < len(chosen):
                shown.append(f"{len(chosen) - len(shown)} more")
            return f"{name} in {{{', '.join(shown)}}}", True
        if np.isinf(threshold):
            return f"{name} is present", threshold < 0
        if (order := self.schema.ordinal.get(feature)) and 0 <= threshold <= len(order) - 1:
            return f"{name} < {order[int(np.ceil(threshold))]!r}", False
        if feature in self.knots:
            value = self.schema.shown(feature, threshold)[()]
            return f"{name} < {str(value).removesuffix('.0').removesuffix('.000000')}", False
        return f"{name} < {_exactly(threshold)}", False


def feature_names(schema: Schema) -> list[str]:
    """List the columns' names for display. Columns without names are f0, f1 and so on."""
    return [as_text(name) for name in schema.names or (f"f{i}" for i in range(schema.n_features))]


def as_text(name: Category) -> str:
    """Return a name as it is, or quoted if it would break a line or be invisible."""
    return name if isinstance(name, str) and name.isprintable() and name.strip() else repr(name)


def _listed(texts: Iterable[str]) -> str:
    first, *others = texts
    return f"[{', '.join([first, *others])}]" if others else first


def _exactly(number: Any) -> str:
    """Write a float32 with the fewest digits that give it back."""
    return str(np.float32(number)).removesuffix(".0")


_trees_in_use = bounded_jit(static_argnums=1)(trees_in_use)
