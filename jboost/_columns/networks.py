"""Small neural networks whose outputs are generated columns. A linear leaf adds each output to the margin.

NumPy, JAX and the ONNX exporter run the same code here, and so does training.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from jboost._common.arrays import AnyArray, array_module
from jboost._common.document import Entry

BLOCK_CELLS = 2**18  # of the widest layer, that NumPy computes at a time


class NetworkOutput(NamedTuple):
    """One output of a model's networks, as a column."""

    output: int
    sources: tuple[int, ...]

    def formula(self, names: list[str], has_several_targets: bool) -> str:
        return f"network_{self.output}"


class NetworkInputs(NamedTuple):
    """Turns columns into numbers from 0 to 1, so that no outlier can throw a network off. Each array is [inputs].

    An input whose low end is below its high one is a ramp between them. Any other is 1 for a value that equals both.
    """

    places: AnyArray  # int32: the column of each input
    lows: AnyArray
    highs: AnyArray
    missing: AnyArray  # what an input is where its column has no value

    def __call__(self, columns: Any) -> Any:
        xp, values = array_module(self, columns), columns[:, self.places]
        lows, highs, missing = self.lows[None], self.highs[None], self.missing[None]
        ramps = (values.clip(lows, highs) - lows) / xp.where(lows < highs, highs - lows, 1)
        flags = ((values == lows) & (values == highs)).astype(np.float32)
        return xp.where(xp.isnan(values), missing, xp.where(lows < highs, ramps, flags))


class DenseLayer(NamedTuple):
    """An affine map."""

    weights: AnyArray  # [inputs, outputs]
    biases: AnyArray

    def __call__(self, x: Any) -> Any:
        return matmul(x, self.weights) + self.biases[None]


def matmul(x: Any, y: Any) -> Any:
    """Multiply two matrices with all of float32's digits, which a GPU does not use by default."""
    return x @ y if (xp := array_module(x, y)) is np else xp.matmul(x, y, precision="highest")


def forward(layers: Sequence[DenseLayer], x: Any, dropout: Callable[[Any, int], Any] = lambda x, depth: x) -> Any:
    """Run one network, which has the activation SiLU between its layers."""
    for depth, layer in enumerate(layers[:-1]):
        half = layer(x) / 2
        x = dropout(half + half * array_module(half).tanh(half), depth)
    return layers[-1](x)


class Networks(NamedTuple):
    """Some networks that read the same inputs, and whose outputs add up."""

    inputs: NetworkInputs
    members: tuple[tuple[DenseLayer, ...], ...]

    @property
    def n_outputs(self) -> int:
        return self.members[0][-1].biases.shape[-1]

    def __call__(self, columns: Any) -> Any:
        inputs = self.inputs(columns)
        first, *others = (forward(layers, inputs) for layers in self.members)
        return sum(others, first)

    def renumbered(self, places: np.ndarray) -> Self:
        """Return networks that find column i at `places[i]`."""
        return self._replace(inputs=self.inputs._replace(places=places[self.inputs.places]))

    def appended_to(self, columns: AnyArray) -> AnyArray:
        """Return a table of the columns that the networks read, with their outputs after those."""
        if (xp := array_module(self, columns)) is not np:
            return xp.concatenate([columns, self(columns)], axis=1)
        widest = max(max(layer.weights.shape) for layers in self.members for layer in layers)
        blocks = np.array_split(columns, len(columns) * widest // BLOCK_CELLS + 1)
        with np.errstate(all="ignore"):
            return np.concatenate([columns, np.concatenate([self(block) for block in blocks])], axis=1)

    def state(self) -> dict[str, Any]:
        members = [[layer._asdict() for layer in layers] for layers in self.members]
        return {"inputs": self.inputs._asdict(), "members": members}

    @classmethod
    def restored(cls, state: dict[str, Any]) -> Self:
        members = tuple(tuple(DenseLayer(**layer) for layer in layers) for layers in state["members"])
        return cls(NetworkInputs(**state["inputs"]), members)

    def write(self) -> dict[str, Any]:
        members = tuple(tuple(x._replace(weights=x.weights.ravel()) for x in layers) for layers in self.members)
        return self._replace(members=members).state()

    @classmethod
    def read(cls, entry: Entry, n_columns: int) -> Self:
        """Check and restore what `write` stored, for networks that read so many columns."""
        places = entry["inputs"]["places"].integers(low=0, high=n_columns - 1).astype(np.int32)
        vectors = (_finite(entry["inputs"][key], len(places)) for key in ("lows", "highs", "missing"))
        members = tuple(_read_layers(item, len(places)) for item in entry["members"].items())
        if len({len(layers[-1].biases) for layers in members}) != 1:
            raise entry["members"].wrong("one or more networks with the same number of outputs")
        return cls(NetworkInputs(places, *vectors), members)


def _read_layers(entry: Entry, width: int) -> tuple[DenseLayer, ...]:
    layers = []
    for item in entry.items():
        biases = _finite(item["biases"])
        layers.append(DenseLayer(_finite(item["weights"], width * len(biases)).reshape(width, -1), biases))
        width = len(biases)
    if not layers:
        raise entry.wrong("a list of one or more layers")
    return tuple(layers)


def _finite(entry: Entry, length: int | None = None) -> np.ndarray:
    if not len(values := entry.floats(length)) or not np.isfinite(values).all():
        raise entry.wrong("one or more finite numbers")
    return values
