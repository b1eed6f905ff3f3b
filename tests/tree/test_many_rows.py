"""Objectives and metrics on more rows than float32 can count, and on one huge query among many small ones."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from ranking_cases import make_queries

from jboost import metrics, objectives
from jboost._kernels.backend import Backend, choose_backend
from jboost._numerics.segments import Segments
from jboost.objectives._order_statistics import group_quantiles

LIMIT = 2**24  # where a float32 count stalls


def test_intercepts_quantiles_and_means_stay_exact():
    @jax.jit
    def find(labels):
        ones, groups = jnp.ones_like(labels)[None], jnp.zeros((1, len(labels)), jnp.uint8)
        median = group_quantiles(choose_backend("auto"), labels[None], ones, groups, jnp.float32([0.5]), 1)[0, 0]
        return median, objectives.get("reg:squarederror").intercept(labels), metrics.get("mae")(0 * labels, labels)

    share = np.float32((LIMIT + 2**20 + 1) / (2 * (LIMIT + 2**20) + 1))  # one more one than zeros
    np.testing.assert_array_equal(find(np.float32(np.arange(2 * (LIMIT + 2**20) + 1) % 2 == 0)), [1, share, share])


def test_auc_stays_exact():
    @jax.jit
    def area(start):
        row = jnp.arange(LIMIT + 2**21 + 1) + start
        return metrics.get("auc")((row < LIMIT).astype(jnp.float32), row != LIMIT)

    assert area(0) == pytest.approx((LIMIT + 2**21 / 2) / (LIMIT + 2**21), rel=1e-6)


def test_sums_within_a_query_or_a_tied_time_stay_exact():
    @jax.jit
    def total(start):
        start = jnp.full(LIMIT + 2**21, start, jnp.int32)
        return Segments(start, start + len(start)).total(jnp.ones(len(start)))[-1]

    assert total(0) == LIMIT + 2**21


def test_one_long_list_of_quantiles_is_shared_between_threads(tuned_platform):
    if tuned_platform == "emulated":
        pytest.skip("too slow to emulate")
    values = np.random.default_rng(0).lognormal(size=(1, 200_000)).astype(np.float32)
    groups, backend = (np.arange(200_000) % 4).astype(np.uint8)[None], Backend((tuned_platform,), elsewhere=False)
    find = jax.jit(group_quantiles, static_argnums=(0, 5))
    found = find(backend, values, np.ones_like(values), groups, np.float32([0.5]), 4)
    np.testing.assert_array_equal(found[0], np.median(values.reshape(-1, 4), axis=0))


def test_one_huge_query_pads_no_other():
    def gradients(scores, labels, qid):
        return objectives.get("rank:ndcg").gradients(scores, labels, qid=qid)

    scores, labels, qid = make_queries(sizes=[3] * 15_000 + [10_000] + [3] * 15_000)
    program = jax.jit(gradients).lower(scores, labels, qid).compile()
    # Padded to the longest, one array would take 12,000 bytes a row; the huge query's pairs would take 4,000.
    assert program.memory_analysis().temp_size_in_bytes < 200 * len(qid)

    huge = qid == 45_000
    pair = np.stack(program(scores, labels, qid))
    alone = np.stack(program(scores, labels, np.where(huge, -1, np.arange(len(qid), dtype=np.int32))))
    np.testing.assert_allclose(pair[:, huge], alone[:, huge], rtol=1e-6)
    assert (pair[1, huge] > 0).all() and pair[1, ~huge].any() and not alone[:, ~huge].any()
