"""A long fit's progress on disk.

The file is a NumPy archive of the state without its margins. Those are added up again on resuming, so one process
can write it, and any number of devices can go on from it.
"""

import dataclasses
import io
import os
import zipfile
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jboost._io.files import FilePath, write_file
from jboost._processes import Processes
from jboost._random import draw
from jboost._settings import Count
from jboost._sharding import Layout
from jboost._train.continuing import add_rounds, earlier_sums
from jboost._train.problem import Data, digest
from jboost._train.state import State
from jboost._transforms import is_traced


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """Where and how often `fit` writes its progress. The same call, made again, goes on from there.

    Attributes:
        path: One file, which is replaced in one step. Only process 0 reads and writes it.
        every: The rounds between two writes. The last round is always written.
    """

    path: FilePath
    every: int = 100

    def __post_init__(self) -> None:
        os.fspath(self.path)
        object.__setattr__(self, "every", Count(1).clean("every", self.every))


def as_checkpoint(given: Any) -> Checkpoint | None:
    if given is not None and not isinstance(given, Checkpoint | str | os.PathLike):
        raise TypeError(f"checkpoint must be a jboost.Checkpoint or a path, but is {given!r}")
    return given if given is None or isinstance(given, Checkpoint) else Checkpoint(given)


class Keeper:
    """Keeps the checkpoint of one fit."""

    def __init__(self, checkpoint: Checkpoint, first: State, data: Data) -> None:
        if is_traced((first, data)):
            raise TypeError("A checkpoint is written from the host, so fit cannot take one under jit, vmap or grad")
        self.path, self.every, self.first, self.data = Path(checkpoint.path), checkpoint.every, first, data
        self.processes = Processes(data.targets.layout.mesh)
        self.processes.check_same(self.every, "interval between checkpoints")
        self.fit = digest((first._params, first._key, _saved_part(first, data), _checksums(data)))
        self.written = self.round = int(first.model.n_rounds)

    @property
    def rounds_left(self) -> int:
        """Until the next write."""
        return self.written + self.every - self.round

    def resume(self) -> State:
        """The state in the file. If there is no file, writes one, so that a bad path fails before the work."""
        with self.processes.failing_together():
            own = self._read() if self.processes.index == 0 and self.path.exists() else None
            arrays = self.processes.exchange(own)[0]
        if arrays is None:
            self._write(self.first)
            return self.first
        leaves, structure = jax.tree.flatten(jax.eval_shape(_saved_part, self.first, self.data))
        saved = jax.tree.unflatten(structure, [arrays[str(i)] for i in range(len(leaves))])
        state = _restored(self.first, saved, self.data)
        if _margin_checksums(state, self.data).tolist() != arrays["margins"].tolist():
            raise self._refusal("was written by a fit on other feature values")
        self.written = self.round = int(state.model.n_rounds)
        return state

    def update(self, state: State, live: bool) -> None:
        self.round = int(state.model.n_rounds)
        if self.round > self.written and (self.rounds_left == 0 or not live) and int(state._failed_round) < 0:
            self._write(state)
            self.written = self.round

    def _write(self, state: State) -> None:
        leaves = jax.device_get(jax.tree.leaves(_saved_part(state, self.data)))
        arrays = {str(i): leaf for i, leaf in enumerate(leaves)}
        arrays |= {"fit": self.fit, "margins": np.asarray(_margin_checksums(state, self.data))}
        with self.processes.failing_together():
            if self.processes.index == 0:
                np.savez(file := io.BytesIO(), **arrays)
                write_file(self.path, file.getvalue())

    def _read(self) -> dict[str, np.ndarray]:
        try:
            with self.path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                arrays = dict(archive)
            fit = str(arrays["fit"])
        except (zipfile.BadZipFile, ValueError, KeyError, EOFError, NotImplementedError) as error:
            raise self._refusal("is no checkpoint, or is damaged") from error
        if fit != self.fit:
            raise self._refusal("was written by a fit with other parameters or data, or by other versions")
        return arrays

    def _refusal(self, reason: str) -> ValueError:
        return ValueError(f"{self.path} {reason}. Give another path, or delete it to start again.")


def _with_rows(first: State, data: Data, function: Any, optimizer: Any) -> Any:
    """Applies a function to those of an optimizer's arrays that have rows."""
    has_rows = jax.tree.map(lambda x: x.shape[:1] == (data.targets.layout.room,), first._optimizer)
    return jax.tree.map(lambda x, has: function(x) if has else x, optimizer, has_rows)


@jax.jit
def _saved_part(state: State, data: Data) -> Any:
    layout = data.targets.layout
    return layout.copy((state.model, state._watch, _with_rows(state, data, layout.gather, state._optimizer)))


@jax.jit
def _restored(first: State, saved: Any, data: Data) -> State:
    model, watch, optimizer = saved
    sums, _ = add_rounds(first._sums, model, first.model.n_rounds, data.bins, first._backend)
    return dataclasses.replace(
        first,
        model=model,
        _sums=sums,
        _eval_sums={s.name: earlier_sums(model, s.table, s.targets.layout, first._backend) for s in data.sets},
        _watch=watch,
        _optimizer=_with_rows(first, data, data.targets.layout.spread, optimizer),
    )._in_shards(data)


@jax.jit
def _checksums(data: Data) -> list[Array]:
    sums = [_checksum(data.bins._matrix.offsets, Layout((len(data.bins._matrix.offsets),)))]
    for t in (data.targets, *(evaluation.targets for evaluation in data.sets)):
        margins = None if t.base_margin is None else t.base_margin.T
        sums += [_checksum(x, t.layout) for x in (t.labels, t.weights, margins, t.qid) if x is not None]
    return sums


@jax.jit
def _margin_checksums(state: State, data: Data) -> Array:
    sums = [(state._sums, data.targets), *((state._eval_sums[s.name], s.targets) for s in data.sets)]
    return data.targets.layout.copy(jnp.stack([_checksum(x.T, targets.layout) for x, targets in sums]))


def _checksum(by_row: Array, layout: Layout) -> Array:
    """Of 32-bit values and their row numbers, whatever the shards."""
    bits = lax.bitcast_convert_type(jnp.where(by_row == 0, 0, by_row), jnp.uint32).reshape(len(by_row), -1)
    place = draw(layout.numbers().astype(jnp.uint32)[:, None], lax.iota(jnp.int32, bits.shape[1])[None])
    terms, real = draw(place, bits).sum(axis=1, dtype=jnp.uint32), layout.weights(None)
    return layout.copy((terms if real is None else jnp.where(real > 0, terms, 0)).sum(dtype=jnp.uint32))
