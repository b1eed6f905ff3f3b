"""Finds the area under a ROC or precision-recall curve, from rows that are sorted by score."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jboost._jax.transforms import with_64_bits
from jboost._kernels.backend import Backend
from jboost._kernels.runtime.device import Device, Launch, ceil_div
from jboost._numerics.exact import power_of_two
from jboost._numerics.segments import Segments, positions

WHOLE_AREA = 2.0**61  # areas are summed as integers
CHUNK = 2048  # places that a block of curves.cu takes


class StepCurve(NamedTuple):
    """A curve in which places with equal keys make one step. Weights are whole units, below 2^62 for each class."""

    keys: Array  # uint32[places], ascending
    positives: Array  # float32[places]
    negatives: Array  # float32[places]
    exchange: Array  # int32: a negative unit weighs 2**exchange positive ones


class Ranked(NamedTuple):
    """The rows of a curve in order of score, with their weights as positives and as negatives."""

    keys: Array  # uint32[places], ascending
    positives: Array  # float32[places]
    negatives: Array | None  # float32[places], or None for 1 - positives
    shifts: Array  # int32[2]: the powers of two that turn each into whole units


def areas(backend: Backend, precision_recall: bool, curves: Ranked) -> Array:
    """Find the area under each of a batch of curves, or NaN where a class has no weight."""
    return backend.run_batched(_on_device, curves, precision_recall=precision_recall)


@with_64_bits
def step_areas(precision_recall: bool, curve: StepCurve, queries: Segments) -> Array:
    """Find each step's share of the area under its query's curve, as float64 at the step's last place."""
    steps = queries.ties(curve.keys)

    def climb(weights: Array) -> tuple[Array, ...]:
        """Sum the weights before each step, within it, and in its whole query."""
        units = weights.astype(jnp.int64)
        through = queries.running_total(units)
        before = (through - units)[steps.start]
        return tuple(x.astype(jnp.float64) for x in (before, through - before, through[queries.stop - 1]))

    (hits, new_hits, all_hits) = climb(curve.positives)
    (misses, new_misses, all_misses) = climb(curve.negatives)
    if precision_recall:
        # Misses grow linearly with hits along a step (Davis and Goadrich, 2006), and this integrates the precision.
        rate = lax.bitcast_convert_type((curve.exchange.astype(jnp.int64) + 1023) << 52, jnp.float64)
        seen, new = hits + misses * rate, new_hits + new_misses * rate
        slope = new_hits / new
        bend = jnp.where(seen > 0, (hits - seen * slope) * jnp.log1p(new / seen), 0)
        area = jnp.where(new_hits > 0, slope * (new_hits + bend), 0) / all_hits
    else:
        area = new_misses * (hits + new_hits / 2) / (all_hits * all_misses)
    return jnp.where((positions(curve.keys) == steps.stop - 1) & (all_hits > 0) & (all_misses > 0), area, 0)


def _reference(precision_recall: bool, ranked: Ranked) -> Array:
    keys, positives, negatives, shifts = ranked
    negatives, scales = 1 - positives if negatives is None else negatives, power_of_two(shifts)
    curve = StepCurve(keys, positives * scales[0], negatives * scales[1], shifts[0] - shifts[1])
    zeros = jnp.zeros(len(curve.keys), jnp.int32)
    shares = step_areas(precision_recall, curve, Segments(zeros, zeros + len(zeros)))
    area = (shares * WHOLE_AREA).astype(jnp.int64).sum()
    return jnp.stack([area, curve.positives.astype(jnp.int64).sum(), curve.negatives.astype(jnp.int64).sum()])


@with_64_bits
def _on_device(device: Device, curves: Ranked, precision_recall: bool) -> Array:
    if device.is_native:
        batch, places = curves.keys.shape
        chunks, groups = ceil_div(places, CHUNK), ceil_div(places, 256 * CHUNK)
        blocks = dict(sum_chunks=chunks, join_chunks=groups, join_groups=1, add_steps=chunks)
        launches = [Launch(f"curves.{kernel}", (batch * count,), 256) for kernel, count in blocks.items()]
        sums = device.run(
            "curve_areas", launches, curves, chunks=chunks, groups=groups, precision_recall=precision_recall
        )["areas"]
    else:
        sums = jax.vmap(functools.partial(_reference, precision_recall))(curves)
    return jnp.where((sums[:, 1:] > 0).all(axis=1), sums[:, 0].astype(jnp.float32) * (1 / WHOLE_AREA), jnp.nan)
