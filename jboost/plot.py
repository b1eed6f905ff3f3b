"""Plots a model with matplotlib. Each function draws on `ax`, or on a new figure, and returns the axes."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from jboost._base.columns import position_of
from jboost._base.settings import Count
from jboost._columns.schema import Schema
from jboost._columns.time_parts import TimeParts
from jboost._common.errors import check_choice
from jboost._data.tables import Encoded, read_like
from jboost._model.model import Model, as_model, read_model
from jboost._predict.blocks import host_rows
from jboost._predict.dump import Node, Outline, as_text, feature_names
from jboost._predict.importance import ImportanceType, feature_importance
from jboost._predict.predict import predict
from jboost._tables.names import column_name

try:
    from matplotlib import colormaps, pyplot, ticker
    from matplotlib.axes import Axes
    from matplotlib.patches import PathPatch
    from matplotlib.path import Path
except ImportError as error:
    raise ImportError("jboost.plot needs matplotlib. Install jboost with its extra 'plot'.") from error

__all__ = ["importance", "learning_curves", "partial_dependence", "tree"]

VERBATIM: dict[str, Any] = {"parse_math": False, "usetex": False}  # for users' names, in which a $ is not math
INK, FAINT = "#444b55", "#c3c9d1"
MAX_STEPS, MAX_CATEGORIES = 128, 20  # the most that a partial dependence plot shows


def learning_curves(model: Model, metric: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Plot a metric by round, for each evaluation set.

    Args:
        model: A model that was fitted with `eval_set`. A stack of models gives a line for each.
        metric: A key of `model.history[set]`. By default, the last.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes that were drawn on.

    Examples:
        >>> X, y = np.arange(8.0).reshape(8, 1), np.repeat([0.0, 4.0], 4)
        >>> model = jboost.fit({"n_rounds": 10}, X, y, eval_set=(X, y))
        >>> jboost.plot.learning_curves(model).figure.savefig("curves.png")
    """
    model = as_model(model)
    names = list(dict.fromkeys(name for curves in model.history.values() for name in curves))
    if not names:
        raise ValueError("The model has no history. Fit it with eval_set.")
    metric = names[-1] if metric is None else metric
    check_choice("metric", metric, names)
    ax = _chart(ax, 3.4, grid="y")
    sets = {name: np.asarray(curves[metric]) for name, curves in model.history.items() if metric in curves}
    lines = []
    for i, curves in enumerate(sets.values()):
        style: dict[str, Any] = {"linewidth": 1.8} if curves.ndim == 1 else {"linewidth": 1, "alpha": 0.6}
        marker = "o" if np.isfinite(curves).sum(axis=-1).max() == 1 else ""
        lines.append(ax.plot(curves.reshape(-1, curves.shape[-1]).T, color=f"C{i}", marker=marker, **style)[0])
    labels = [as_text(name) for name in sets]
    if curves.ndim == 1 and (best := int(model.best_round)) + 1 < np.isfinite(curves).sum():
        lines.append(ax.axvline(best, color=INK, linewidth=1, linestyle=":"))
        labels.append(f"best round, {best}")
    _legend(ax, lines, labels)
    ax.xaxis.set_major_locator(ticker.MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
    ax.set_xlabel("round")
    ax.set_ylabel(as_text(metric), **VERBATIM)
    return ax


def importance(
    model: Model, importance_type: ImportanceType = "gain", *, max_features: int = 15, ax: Axes | None = None
) -> Axes:
    """Plot the most important features as bars.

    Args:
        model: A fitted model.
        importance_type: As for `feature_importance`.
        max_features: How many bars to draw at most.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes that were drawn on.

    Examples:
        >>> X, y = np.arange(8.0).reshape(8, 1), np.repeat([0.0, 4.0], 4)
        >>> stump = jboost.Params(n_rounds=1, max_depth=1, learning_rate=1, reg_lambda=0)
        >>> model = jboost.fit(stump, X, y)
        >>> jboost.plot.importance(model).figure.savefig("importance.png")
    """
    scores = np.asarray(feature_importance(model, importance_type))
    names = feature_names(as_model(model)._schema)
    order = np.argsort(-scores, kind="stable")[: Count(1).clean("max_features", max_features)]
    ax = _bars(ax, [names[i] for i in order], scores[order, None])
    means = {"weight": "splits", "gain": "mean gain of a split", "cover": "mean cover of a split"}
    ax.set_xlabel(means.get(importance_type, importance_type.replace("_", " ")))
    return ax


def partial_dependence(
    model: Model,
    X: Any,
    feature: int | str | tuple[Any, ...],
    *,
    output: Literal["value", "margin"] = "value",
    base_margin: float | None = None,
    max_rows: int = 1000,
    ax: Axes | None = None,
) -> Axes:
    """Plot the mean prediction when every row is given the same value of one feature.

    A numeric feature gives steps at the model's thresholds, above marks at the deciles of `X`. A categorical one gives
    a bar for each of its 20 commonest categories.

    Args:
        model: A fitted model.
        X: The rows to average over.
        feature: A column's name or position.
        output: "value" or "margin", as for `predict`.
        base_margin: One number in the place of the intercept. It is needed if training had a base margin.
        max_rows: A larger table is sampled down to this many rows.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes that were drawn on.

    Examples:
        >>> X, y = np.arange(8.0).reshape(8, 1), np.repeat([0.0, 4.0], 4)
        >>> stump = jboost.Params(n_rounds=1, max_depth=1, learning_rate=1, reg_lambda=0)
        >>> model = jboost.fit(stump, X, y)
        >>> jboost.plot.partial_dependence(model, X, 0).figure.savefig("dependence.png")
    """
    check_choice("output", output, ("value", "margin"))
    schema = (model := read_model(model))._schema
    feature = column_name(feature) if isinstance(feature, str | tuple) else Count().clean("feature", feature)
    column = position_of("feature", feature, schema.n_features, schema.names)
    if column in schema.texts:
        raise ValueError(f"{schema.label(column)} holds free text, which has no axis to draw on. Use shap_values.")
    table = read_like(X, schema)
    size = min(table.shape[0], Count(1).clean("max_rows", max_rows))
    rows = np.array(host_rows(table, np.sort(np.random.default_rng(0).choice(table.shape[0], size, replace=False))))
    name = feature_names(schema)[column]
    categories = schema.categorical.get(column)
    seen = rows[:, column]
    seen = seen[np.isfinite(seen) if categories is None else seen >= 0]
    if not len(seen):
        raise ValueError(f"{schema.label(column)} has no values to draw")

    def means_at(values: np.ndarray) -> np.ndarray:
        tables = (_with_value(rows, schema, column, value) for value in values)
        means = [np.asarray(predict(model, x, output=output, base_margin=base_margin)).mean(axis=0) for x in tables]
        return np.reshape(means, (len(values), -1))

    quantity = "mean prediction" if output == "value" else "mean margin"
    if categories is None:
        edges = _steps(model, column, seen)
        means, deciles = means_at(edges), np.quantile(seen, np.arange(1, 10) / 10)
        if column in schema.knots:
            edges, deciles = (schema.shown(column, x) for x in (edges, deciles))
        ax = _staircase(ax, edges, means, deciles)
        ax.set_xlabel(name, **VERBATIM)
        ax.set_ylabel(quantity)
        return ax
    codes, counts = np.unique(seen.astype(int), return_counts=True)
    codes = codes[np.argsort(-counts, kind="stable")[:MAX_CATEGORIES]]
    means = means_at(codes)
    order = np.argsort(-means[:, 0], kind="stable")
    ax = _bars(ax, [as_text(categories[code]) for code in codes[order]], means[order])
    ax.set_xlabel(quantity)
    ax.set_ylabel(name, **VERBATIM)
    return ax


def tree(model: Model, index: int = 0, *, max_depth: int = 4, ax: Axes | None = None) -> Axes:
    """Draw one tree from left to right. Branches are as wide as their cover, and leaves are tinted by their value.

    Args:
        model: A fitted model.
        index: The tree's number, as in `dump`.
        max_depth: Subtrees from this depth on are folded into one box.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes that were drawn on.

    Examples:
        >>> X, y = np.arange(8.0).reshape(8, 1), np.repeat([0.0, 4.0], 4)
        >>> stump = jboost.Params(n_rounds=1, max_depth=1, learning_rate=1, reg_lambda=0)
        >>> model = jboost.fit(stump, X, y)
        >>> jboost.plot.tree(model).figure.savefig("tree.png")
    """
    trees, max_depth = Outline(read_model(model)), Count().clean("max_depth", max_depth)
    if not len(trees):
        raise ValueError("The model has no trees")
    trees.names = [_shortened(name, 32) for name in trees.names]
    index = Count(0, len(trees) - 1).clean("index", index)
    nodes = {node.number: node for node in trees.nodes(index, max_categories=3)}
    shown = [node for node in nodes.values() if node.depth <= max_depth]
    ends = [node.number for node in shown if node.question is None or node.depth == max_depth]
    heights = {number: float(row) for row, number in enumerate(ends)}
    leaves = dict.fromkeys(nodes, 1)
    for node in reversed(nodes.values()):
        if node.question is not None:
            leaves[node.number] = leaves[node.yes] + leaves[node.no]
            if node.depth < max_depth:
                heights[node.number] = (heights[node.yes] + heights[node.no]) / 2

    depth, largest = max(node.depth for node in shown), max(np.abs(node.values).max() for node in shown) or 1
    ax = ax or pyplot.subplots(figsize=(2.1 * depth + 1.6, 0.42 * len(ends) + 0.5), layout="constrained")[1]
    for node in shown:
        box: dict[str, Any] = {"boxstyle": "round,pad=0.35", "facecolor": "white", "edgecolor": INK, "linewidth": 0.7}
        if node.question is None:
            text = "linear" if node.formulas else _shortened(" ".join(f"{x:+.3g}" for x in node.values), 32)
            box.update(facecolor=colormaps["RdBu_r"](0.5 + 0.27 * np.mean(node.values) / largest), edgecolor=FAINT)
        elif node.depth == max_depth:
            text = f"{leaves[node.number]} leaves"
            box.update(edgecolor=FAINT, linestyle="--")
        else:
            text = textwrap.fill(node.question, 20, max_lines=4, placeholder="…")
            for answer, child in (("yes", nodes[node.yes]), ("no", nodes[node.no])):
                _branch(ax, node, child, answer, heights, child.cover / (shown[0].cover or 1))
        place = (node.depth, heights[node.number])
        ax.text(*place, text, ha="center", va="center", fontsize=8.5, color="black", bbox=box, **VERBATIM)
    ax.set(xlim=(-0.4, depth + 0.3), ylim=(len(ends) - 0.4, -0.6))
    ax.set_axis_off()
    return ax


def _branch(ax: Axes, node: Node, child: Node, answer: str, heights: dict[int, float], share: float) -> None:
    """Draw the labelled curve from a node to a child that holds this share of the root's cover."""
    x, start, end = node.depth, heights[node.number], heights[child.number]
    curve = Path([(x, start), (x + 0.6, start), (x + 0.3, end), (x + 1, end)], [Path.MOVETO, *[Path.CURVE4] * 3])
    ax.add_patch(PathPatch(curve, fill=False, color=FAINT, linewidth=0.7 + 7 * min(share, 1)))
    label = f"{answer}, NaN" if child.number == node.missing else answer
    middle, above = (x + 0.5, start + 0.6 * (end - start)), end < start
    style: dict[str, Any] = {"fontsize": 7, "color": INK, "ha": "right", "va": "bottom" if above else "top"}
    ax.annotate(label, middle, (0, 4 if above else -4), textcoords="offset points", **style)


def _with_value(rows: np.ndarray, schema: Schema, column: int, value: float) -> Encoded:
    """Set one column to the same value in every row. For a date, update its parts, such as the weekday, too."""
    rows = rows.copy()
    rows[:, column] = value
    if any(column in part.sources for part in schema.time_parts):
        parts = schema.step(TimeParts).compute(lambda i: schema.own_values(i, rows[:, i]), schema.times)
        rows[:, schema.n_features : schema.n_features + len(schema.time_parts)] = parts
    return Encoded(rows, schema)


def _steps(model: Model, column: int, seen: np.ndarray) -> np.ndarray:
    """Choose the values to predict at: the ends of those seen, and the thresholds between, thinned if many."""
    if model._encoder is not None or model._forest.linear is not None:  # the prediction may change anywhere
        return np.unique(np.quantile(seen, np.linspace(0, 1, MAX_STEPS // 2), method="nearest"))
    thresholds = Outline(model).thresholds(column)
    inside = thresholds[(thresholds > seen.min()) & (thresholds <= seen.max())]
    return np.array([seen.min(), *inside[:: max(math.ceil(len(inside) / MAX_STEPS), 1)], seen.max()])


def _staircase(ax: Axes | None, edges: np.ndarray, means: np.ndarray, deciles: np.ndarray) -> Axes:
    ax = _chart(ax, 3.4, grid="y")
    lines = ax.plot(edges, means, drawstyle="steps-post", linewidth=1.8, marker="o", markersize=3, markevery=[0, -1])
    ax.vlines(deciles, 0.012, 0.05, transform=ax.get_xaxis_transform(), color=FAINT, linewidth=2)
    ax.margins(y=0.1)
    _name_outputs(ax, lines)
    return ax


def _bars(ax: Axes | None, names: Sequence[str], lengths: np.ndarray) -> Axes:
    """Draw a group of horizontal bars for each name, from the top down."""
    rows, outputs = lengths.shape
    ax, height = _chart(ax, 1 + 0.26 * rows * math.sqrt(outputs), grid="x"), 0.72 / outputs
    places = np.arange(rows) - height * (outputs - 1) / 2
    _name_outputs(ax, [ax.barh(places + i * height, lengths[:, i], height) for i in range(outputs)])
    ax.set_yticks(range(rows), [_shortened(name, 40) for name in names], **VERBATIM)
    ax.set_ylim(rows - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    return ax


def _shortened(name: str, length: int) -> str:
    """Shorten a name by dropping its middle, since generated names often differ only at the end."""
    return name if len(name) <= length else f"{name[: length // 2]}…{name[1 - length // 2 :]}"


def _chart(ax: Axes | None, height: float, grid: Literal["x", "y"]) -> Axes:
    ax = ax or pyplot.subplots(figsize=(5.4, height), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(axis=grid, color=FAINT, linewidth=0.5, alpha=0.7)
    ax.set_axisbelow(True)
    return ax


def _name_outputs(ax: Axes, handles: Sequence[Any]) -> None:
    if len(handles) > 1:
        _legend(ax, handles, [f"output {i}" for i in range(len(handles))])


def _legend(ax: Axes, handles: Sequence[Any], labels: Sequence[str]) -> None:
    # Matplotlib would drop a label that begins with an underscore.
    legend = ax.legend(handles, [" "] * len(labels), edgecolor="none", framealpha=0.9)
    for text, label in zip(legend.get_texts(), labels):
        text.set(text=label, **VERBATIM)
