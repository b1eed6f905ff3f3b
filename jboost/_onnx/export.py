"""`to_onnx`, which joins the graphs of a model's columns, trees and link."""

import json
from typing import Literal

import numpy as np

from jboost._columns.encoder import encoded_schema
from jboost._common.errors import check_choice, explained
from jboost._common.files import FilePath, write_file
from jboost._files.model_file import ModelParts
from jboost._forest.forest import Forest
from jboost._io.saving import parts_of
from jboost._links import saved_inverse_link
from jboost._model.model import Model
from jboost._onnx.columns import GraphReading
from jboost._onnx.encoder import encoded_columns
from jboost._onnx.graph import serialize
from jboost._onnx.tensor import Tensor
from jboost._onnx.trees import TreeGraph, used_features
from jboost._serving.outputs import Outputs


def to_onnx(model: Model, path: FilePath, *, output: Literal["value", "margin"] = "value") -> None:
    """Write a model as an ONNX file, which predicts with the rounds up to its best. It needs the package `onnx`.

    A model with named columns has an input of `[rows, 1]` for each: strings for text, where "" is missing, and
    otherwise doubles, with dates as seconds since 1970. Any other model has one input of doubles, `X`. The first output
    is what `predict` gives, and the last is the margin. What ONNX cannot express raises an error that names the column.

    Args:
        model: One model, or a fitted estimator.
        path: The file. An existing one is replaced in one step.
        output: "margin" leaves out the link, which a custom objective needs.

    Examples:
        >>> import onnxruntime
        >>> X, y = np.arange(8.0).reshape(8, 1), np.repeat([0.0, 4.0], 4)
        >>> stump = jboost.Params(n_rounds=1, max_depth=1, learning_rate=1, reg_lambda=0)
        >>> jboost.to_onnx(jboost.fit(stump, X, y), "model.onnx")
        >>> onnxruntime.InferenceSession("model.onnx").run(None, {"X": X[[1, 6]]})[0].tolist()
        [0.0, 4.0]
    """
    check_choice("output", output, ("value", "margin"))
    with explained(f"export to {path}"):
        parts = parts_of(model)
        objective, classes = parts.file["objective"].value, Outputs(parts.file, len(parts.intercept)).classes
        if (link := saved_inverse_link(objective)) is None and output == "value":
            raise ValueError(
                f"the link of its objective, {objective['name']!r}, is a JAX function, which ONNX cannot run. Pass "
                'output="margin" and apply the link yourself.'
            )
        inputs, margins = _margins(parts)
        outputs = {"prediction": link(margins)} if link and output == "value" else {}
        metadata = {"objective": objective["name"]} | ({"classes": json.dumps(classes)} if classes else {})
        data = serialize(inputs, outputs | {"margin": margins}, metadata)
    write_file(path, data)


def _margins(parts: ModelParts) -> tuple[dict[str, Tensor], Tensor]:
    """Make the graph's inputs, and from them the margins, as [rows] or [rows, outputs]."""
    schema, encoder, outputs = parts.schema, parts.encoder, len(parts.intercept)
    inner = schema if encoder is None else encoded_schema(encoder.columns, schema)
    forest = _forest_in_use(parts, inner.n_features)
    features = used_features(forest)
    if encoder is None:
        reading = GraphReading.of_inputs(schema, set(features))
        columns = {feature: reading.values[feature] for feature in features}
    else:
        origins = encoder.origins(schema)
        reading = GraphReading.of_inputs(schema, {column for feature in features for column in origins[feature]})
        columns = encoded_columns(encoder, features, reading)
    sums = TreeGraph(columns or {0: reading.blank()}, inner).sums(forest)
    sums = sums[:, 0] if outputs == 1 else sums
    if not parts.file["needs_base_margin"].value:
        return reading.table, sums + parts.intercept
    if "base_margin" in reading.table:
        raise ValueError("Column 'base_margin' of X has the name of the input that the model's base margin needs")
    base_margin = Tensor("Input", [], np.float64, (1, outputs))
    return reading.table | {"base_margin": base_margin}, sums + base_margin.with_row_shape(*sums.shape[1:]).astype("f4")


def _forest_in_use(parts: ModelParts, n_features: int) -> Forest:
    """Return the rounds up to the best as a compact forest, in which a broken split is a leaf of NaN."""
    if parts.best_round < 0:
        return Forest.empty(parts.forest.sizes._replace(rounds=1, nodes=1, terms=0), np).compact(1)
    forest = parts.forest.compact(parts.best_round + 1)
    safe = forest.ensemble.sanitized(n_features)
    return forest.replace(left=safe.routes.left, feature=safe.routes.feature, values=safe.values)
