"""What a process keeps is bounded, and what it cannot survive is refused."""

import gc
import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import make_table
from jax.extend.backend import get_backend

import jboost
from jboost._jax import bounded

FORKS = """
import multiprocessing, sys, jboost
model = jboost.load(sys.argv[1])
with multiprocessing.get_context("fork").Pool(1) as pool:
    pool.apply_async(jboost.predict, (model, [[0.0] * 6])).get(60)
"""


@pytest.mark.parametrize("transform", [lambda f: f, jax.vmap], ids=["plain", "vmap"])
def test_programs_for_old_shapes_are_dropped(transform):
    function, before = bounded.bounded_jit()(lambda x: jnp.sin(x) + 1), len(get_backend().live_executables())
    for rows in range(1, 4 * bounded.MAX_PROGRAMS):
        np.testing.assert_array_equal(transform(function)(np.zeros(rows, np.float32)), 1)
    gc.collect()
    assert len(get_backend().live_executables()) - before <= bounded.MAX_PROGRAMS + 1


def test_a_repeated_plain_call_keeps_its_program_at_the_bound():
    traced = []

    @bounded.bounded_jit()
    def increment(x):
        traced.append(len(x))
        return x + 1

    sizes = list(range(1, 2 * bounded.MAX_PROGRAMS + 4))
    for rows in np.repeat(sizes, 2):
        np.testing.assert_array_equal(increment(np.zeros(rows, np.float32)), np.ones(rows))
    assert traced == sizes


@pytest.mark.parametrize(
    ("params", "message"),
    [
        (dict(objective="multi:softprob", num_class=10**6), r"1,000,000 trees a round would take 16\.0 GB.*num_class"),
        (dict(num_parallel_tree=10**6), "Lower num_parallel_tree"),
        (dict(max_depth=40, n_rounds=10**6), r"would take 17\.6 GB.*799 nodes.*max_leaves"),
    ],
)
def test_a_capacity_out_of_all_proportion_is_refused(params, message):
    X, y = make_table()
    for fit in jboost.fit, lambda params, X, y: jax.jit(lambda y: jboost.fit(params, X, y))(y):
        with pytest.raises(ValueError, match=message):
            fit(params, X, y > 0)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_is_told_to_spawn(tmp_path):
    jboost.save(jboost.fit({"n_rounds": 2}, *make_table()), path := tmp_path / "model.json")
    child = subprocess.run([sys.executable, "-c", FORKS, path], capture_output=True, text=True, check=False)
    assert 'get_context("spawn")' in child.stderr
