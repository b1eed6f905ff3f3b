"""An array that records what NumPy is asked to do with it, as ONNX operators.

The links and most column steps run on it unchanged. A function of NumPy's that is not listed here raises a TypeError.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

ELEMENT_TYPES = {"float32": 1, "int32": 6, "int64": 7, "object": 8, "bool": 9, "float64": 11}  # ONNX's numbers
_OPERATORS: dict[Any, str] = {
    np.add: "Add",
    np.subtract: "Sub",
    np.multiply: "Mul",
    np.divide: "Div",
    np.negative: "Neg",
    np.absolute: "Abs",
    np.floor: "Floor",
    np.exp: "Exp",
    np.tanh: "Tanh",
    np.equal: "Equal",
    np.less: "Less",
    np.less_equal: "LessOrEqual",
    np.greater: "Greater",
    np.greater_equal: "GreaterOrEqual",
    np.bitwise_and: "And",
    np.bitwise_or: "Or",
    np.invert: "Not",
    np.isnan: "IsNaN",
    np.isinf: "IsInf",
}


class Tensor(np.lib.mixins.NDArrayOperatorsMixin):
    """The result of one operator. In its shape, a first axis of 1 stands for any number of rows."""

    def __init__(
        self, operator: str, inputs: Sequence[Any], dtype: Any, shape: Sequence[int], **attributes: Any
    ) -> None:
        self.operator, self.inputs, self.attributes = operator, list(map(as_tensor, inputs)), attributes
        self.dtype, self.shape = np.dtype(dtype), tuple(shape)

    def __bool__(self) -> bool:
        raise TypeError("The value of an ONNX tensor is not known until the graph runs")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, out: Any = None) -> Any:
        if ufunc not in _OPERATORS:
            return self.__array_function__(ufunc, (), operands, {})
        weak = (type(x) if type(x) in (int, float) else x.dtype for x in operands)
        *dtypes, result = ufunc.resolve_dtypes((*weak, None))
        inputs = list(map(as_tensor, operands, dtypes))
        return Tensor(_OPERATORS[ufunc], inputs, result, np.broadcast_shapes(*(x.shape for x in inputs)))

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        return _FUNCTIONS[function](*arguments, **options) if function in _FUNCTIONS else NotImplemented

    def __getitem__(self, index: Any) -> Any:
        """Index the first axis with a tensor, or only the last axis with anything that is known."""
        if isinstance(index, Tensor):
            return Tensor("Gather", [self, index], self.dtype, index.shape + self.shape[1:])
        _, last = index
        places = np.arange(self.shape[-1])[last]
        return Tensor("Gather", [self, places], self.dtype, self.shape[:-1] + places.shape, axis=-1)

    def astype(self, dtype: Any, copy: bool = False) -> "Tensor":
        if self.dtype == dtype:
            return self
        return Tensor("Cast", [self], dtype, self.shape, to=ELEMENT_TYPES[np.dtype(dtype).name])

    def with_row_shape(self, *shape: int) -> "Tensor":
        return Tensor("Reshape", [self, [0, *shape]], self.dtype, (1, *shape))

    def clip(self, low: Any, high: Any) -> Any:
        return np.minimum(np.maximum(self, low), high)

    def sum(self, axis: Any, keepdims: bool = False) -> "Tensor":
        return self._reduced("ReduceSum", axis, keepdims)

    def min(self, axis: int, keepdims: bool = False) -> Any:
        return -(-self).max(axis, keepdims)

    def max(self, axis: int, keepdims: bool = False) -> Any:
        largest: Any = self._reduced("ReduceMax", axis, keepdims)
        if self.dtype.kind != "f":
            return largest
        return np.where(np.isnan(self).astype(np.int32).max(axis, keepdims) > 0, np.nan, largest)  # ONNX may skip NaN

    def _reduced(self, operator: str, axis: Any, keepdims: Any) -> "Tensor":
        shape, axes = np.zeros(self.shape).sum(axis, keepdims=keepdims).shape, np.ravel(axis) % len(self.shape)
        return Tensor(operator, [self, axes], self.dtype, shape, keepdims=int(keepdims))


def as_tensor(value: Any, dtype: Any = None) -> Tensor:
    if isinstance(value, Tensor):
        return value if dtype is None else value.astype(dtype)
    array = np.asarray(value, dtype)
    return Tensor("Constant", [], array.dtype, array.shape, value=array)


def _where(condition: Any, *choices: Any) -> Tensor:
    dtype = np.result_type(*(getattr(x, "dtype", x) for x in choices))
    inputs = [as_tensor(condition), *(as_tensor(x, dtype) for x in choices)]
    return Tensor("Where", inputs, dtype, np.broadcast_shapes(*(x.shape for x in inputs)))


def _concatenate(parts: Sequence[Tensor], axis: int) -> Tensor:
    shape = list(parts[0].shape)
    shape[axis] = sum(part.shape[axis] for part in parts)
    return Tensor("Concat", parts, parts[0].dtype, shape, axis=axis)


def _stack(columns: Sequence[Tensor], axis: int) -> Tensor:
    return _concatenate([column.with_row_shape(1) for column in columns], axis)


def _sort(x: Tensor, axis: int) -> Tensor:
    return Tensor("TopK", [x, [x.shape[axis]]], x.dtype, x.shape, axis=axis, largest=0)


def _searchsorted(ascending: np.ndarray, wanted: Tensor, side: str = "left") -> Tensor:
    """Do a binary search among floats, one bit of the answer at a time. NaN gets the place 0."""
    bits, place = len(ascending).bit_length(), as_tensor(np.zeros(wanted.shape, np.int64))
    padded = as_tensor(np.pad(ascending, (1, 2**bits - len(ascending)), constant_values=np.nan))
    for bit in reversed(range(bits)):
        probe = padded[further := place + 2**bit]
        place = _where(probe < wanted if side == "left" else probe <= wanted, further, place)
    return place


# Runtimes differ in what their own Min, Max and Sign do with NaN. These pass on a NaN in the first argument.
_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.minimum: lambda x, y: _where(x > y, y, x),
    np.maximum: lambda x, y: _where(x < y, y, x),
    np.sign: lambda x: _where(x > 0, 1, _where(x < 0, -1, x)),
    np.trunc: lambda x: np.sign(x) * np.floor(abs(x)),
    np.remainder: lambda x, y: x - np.floor(x / y) * y,
    np.isfinite: lambda x: abs(x) < np.inf,
    np.expm1: lambda x: np.tanh(x / 2) * (np.exp(x) + 1),  # keeps its digits near 0
    np.logaddexp: lambda x, y: y + Tensor("Softplus", [x - y], x.dtype, x.shape),
    np.take_along_axis: lambda x, places, axis: Tensor("GatherElements", [x, places], x.dtype, places.shape, axis=axis),
    np.matmul: lambda x, y: Tensor("MatMul", [x, y], x.dtype, (*x.shape[:-1], y.shape[-1])),
    np.where: _where,
    np.concatenate: _concatenate,
    np.stack: _stack,
    np.sort: _sort,
    np.searchsorted: _searchsorted,
}
