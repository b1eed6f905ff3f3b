"""Turns the tensors that lead to a model's outputs into the bytes of an ONNX file."""

import graphlib
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from jboost._onnx.tensor import ELEMENT_TYPES, Tensor

IR_VERSION = 9
OPSETS = {"": 19, "ai.onnx.ml": 3}
ML_OPERATORS = ("LabelEncoder", "TreeEnsembleRegressor")
MAX_BYTES = 2**31 - 1  # of a protocol buffer


def serialize(inputs: Mapping[str, Tensor], outputs: Mapping[str, Tensor], metadata: dict[str, str]) -> bytes:
    try:
        from onnx import helper, numpy_helper
    except ImportError as error:
        raise ImportError('jboost.to_onnx needs the package onnx. Run: pip install "jboost[onnx]"') from error

    def described(tensors: Mapping[str, Tensor]) -> list[Any]:
        return [
            helper.make_tensor_value_info(name, ELEMENT_TYPES[x.dtype.name], ["rows", *x.shape[1:]])
            for name, x in tensors.items()
        ]

    # The user's columns keep their names, so all else must give way.
    outputs = {_free(name, inputs): Tensor("Identity", [x], x.dtype, x.shape) for name, x in outputs.items()}
    names = {id(x): name for name, x in (*inputs.items(), *outputs.items())}
    graph = helper.make_graph([], "jboost", described(inputs), described(outputs))
    opsets = [helper.make_opsetid(*opset) for opset in OPSETS.items()]
    model = helper.make_model(graph, ir_version=IR_VERSION, opset_imports=opsets, producer_name="jboost")
    helper.set_model_props(model, metadata)
    constants: dict[Any, str] = {}
    size = 0
    for number, x in enumerate(_in_order(outputs.values())):
        name = names.setdefault(id(x), _free(f"t{number}", inputs))
        if x.operator == "Constant":
            value: np.ndarray = x.attributes["value"]
            names[id(x)] = constants.setdefault((x.dtype, x.shape, value.tobytes()), name)
            if names[id(x)] == name:
                model.graph.initializer.append(numpy_helper.from_array(value, name))
                size += value.nbytes
        elif x.operator != "Input":
            results = [name, _free(f"indices{number}", inputs)] if x.operator == "TopK" else [name]
            attributes = {key: a.tolist() if isinstance(a, np.ndarray) else a for key, a in x.attributes.items()}
            domain = "ai.onnx.ml" if x.operator in ML_OPERATORS else ""
            node = helper.make_node(x.operator, [names[id(y)] for y in x.inputs], results, domain=domain, **attributes)
            model.graph.node.append(node)
            size += node.ByteSize()
        check_graph_size(size)
    return model.SerializeToString()


def check_graph_size(size: int) -> None:
    if size > MAX_BYTES:
        raise ValueError(f"its graph would take about {size:,} bytes or more, but the most is {MAX_BYTES:,}")


def _free(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name += "_"
    return name


def _in_order(outputs: Iterable[Tensor]) -> list[Tensor]:
    """List the tensors that some outputs depend on, each after its own inputs."""
    found, waiting = {}, list(outputs)
    while waiting:
        if id(x := waiting.pop()) not in found:
            found[id(x)] = x
            waiting += x.inputs
    sorter = graphlib.TopologicalSorter({key: list(map(id, x.inputs)) for key, x in found.items()})
    return [found[key] for key in sorter.static_order()]
