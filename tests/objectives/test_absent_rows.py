"""Rows of weight 0, weights of 1, row order and `vmap` change no bit of any objective or metric, as sharding needs."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_same_bits, member

from jboost import metrics, objectives
from jboost._kernels.backend import choose_backend
from jboost._numerics.segments import total_exponent

ROWS, PADDED = 53, 70
rng = np.random.default_rng(0)
POSITIVE = np.float32(rng.lognormal(size=ROWS))
TABLE = {
    "scores": np.float32(rng.uniform(0.02, 0.98, ROWS)),
    "wide": np.float32(rng.dirichlet([2, 2, 2], ROWS)),
    "positive": POSITIVE,
    "binary": np.float32(rng.random(ROWS) < 0.4),
    "classes": np.float32(rng.integers(0, 3, ROWS)),
    "times": np.float32(rng.choice([1, 2, 3, 4, -2, -4], ROWS)),
    "bounds": POSITIVE[:, None] * np.float32([[1, 1], [0, 1], [1, np.inf], [1, 3]])[np.arange(ROWS) % 4],
    "counts": np.ceil(POSITIVE * 3),
    "qid": np.int32(rng.integers(0, 5, ROWS)),
    "leaves": np.uint8(rng.integers(0, 3, ROWS)),
}
WEIGHTS = np.float32(rng.lognormal(sigma=3, size=ROWS))

# The labels' column, and the parameters. Other names take positive labels.
SPECIAL = {
    **dict.fromkeys(["binary:logistic", "binary:logitraw", "reg:logistic", "binary:hinge"], ("binary", {})),
    **dict.fromkeys(["logloss", "error", "auc", "aucpr", "ams", "map", "pre", "rank:map"], ("binary", {})),
    **dict.fromkeys(["multi:softprob", "multi:softmax"], ("classes", {"num_class": 3})),
    **dict.fromkeys(["mlogloss", "merror", "ndcg", "rank:ndcg"], ("classes", {})),
    "rank:pairwise": ("classes", {"lambdarank_pair_method": "mean", "lambdarank_num_pair_per_sample": 2}),
    **dict.fromkeys(["survival:cox", "cox-nloglik"], ("times", {})),
    **dict.fromkeys(["survival:aft", "aft-nloglik", "interval-regression-accuracy"], ("bounds", {})),
    **dict.fromkeys(["reg:quantileerror", "quantile"], ("positive", {"quantile_alpha": [0.1, 0.5, 0.8]})),
    **dict.fromkeys(["reg:expectileerror", "expectile"], ("positive", {"expectile_alpha": [0.1, 0.5, 0.8]})),
    "distribution:negative_binomial": ("counts", {}),
    **dict.fromkeys(["nll", "crps"], ("positive", {"distribution": "gamma"})),
}


def built_in(package):
    for name, kind in package._registry._BY_NAME.items():
        if kind.__module__.startswith("jboost"):
            column, given = SPECIAL.get(name, ("positive", {}))
            yield name, kind(**given), column


def everything(table, weights, query_weights):
    """What has a value for each row, and what has not."""
    by_row, overall, backend, qid = {}, {}, choose_backend("auto"), table["qid"]
    for name, objective, column in built_in(objectives):
        labels, outputs = table[column], objective.n_outputs(table[column].shape)
        margins = table["wide"][:, :outputs] if outputs > 1 else table["scores"]
        own_weights = query_weights if name.startswith("rank") else weights
        by_row[name] = objective._bind(labels, own_weights, qid, backend)(margins, jax.random.key(0))
        overall[f"{name} intercept"] = objective.intercept(labels, weights)
        if refit := objective._bind_leaf_quantiles(labels, weights, backend):
            leaves = jnp.broadcast_to(table["leaves"], (outputs, 1, len(labels)))
            overall[f"{name} leaves"] = refit(margins.T.reshape(outputs, -1), leaves, leaves < 3, 3)
    for name, metric, column in built_in(metrics):
        preds = table["wide" if name in ("mlogloss", "merror", "quantile", "expectile") else "scores"]
        preds = table["wide"][:, :2] if name in ("nll", "crps") else preds
        overall[name] = metric._bind(table[column], weights, qid, backend)(preds)
    for name in ("auc", "aucpr"):
        overall[f"binary {name}"] = metrics.get(name)._bind(table["binary"], weights, None, backend)(table["scores"])
    overall["multiclass auc"] = metrics.get("auc")._bind(table["classes"], weights, None, backend)(table["wide"])
    return by_row, overall


@jax.jit
@jax.vmap
def in_members(rows, weights):
    """With the table's rows at these places, and spoiled copies of weight 0 where the place is negative."""
    table, present = {name: jnp.asarray(column)[rows] for name, column in TABLE.items()}, rows >= 0
    table["scores"] = jnp.where(present, table["scores"], jnp.nan)
    return everything(table, *(jnp.where(present, w, 0) for w in (weights[rows], weights[table["qid"]])))


@pytest.fixture(scope="module")
def results():
    """By arrangement of the rows, with each row's values back in its own place."""
    in_order, padding = np.arange(ROWS), -rng.integers(1, ROWS, PADDED - ROWS)
    appended, scattered = np.append(in_order, padding), np.insert(in_order, -padding, padding)
    places = dict(ones=appended, appended=appended, scattered=scattered, shuffled=rng.permutation(scattered))
    members = jax.device_get(in_members(np.stack(list(places.values())), np.stack([WEIGHTS**0, *[WEIGHTS] * 3])))
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(members))
    found = {}
    for index, (arrangement, rows) in enumerate(places.items()):
        by_row, overall = member(members, index)
        assert not any(x[rows < 0].any() for x in jax.tree.leaves(by_row))
        found[arrangement] = overall | {k: np.array(pair)[:, np.argsort(rows)[-ROWS:]] for k, pair in by_row.items()}
    by_row, overall = jax.device_get(jax.jit(everything)(TABLE, None, None))
    return found | {"unweighted": overall | {name: np.array(pair) for name, pair in by_row.items()}}


def differing(first, second):
    return [name for name in first if not np.array_equal(first[name], second[name])]


def test_a_member_with_weights_of_one_and_padding_equals_no_weights(results):
    assert not differing(results["ones"], results["unweighted"])


def test_rows_of_weight_zero_may_lie_anywhere(results):
    assert not differing(results["scattered"], results["appended"])


def test_only_drawn_pairs_depend_on_the_order_of_rows(results):
    assert differing(results["shuffled"], results["appended"]) == ["rank:pairwise"]


def test_the_unit_of_integer_sums_fits_the_total_and_ignores_zeros():
    sizes = np.float32(rng.lognormal(rng.uniform(-60, 60, (200, 1)), rng.uniform(0, 4, (200, 1)), (200, 9)))
    found = jax.jit(total_exponent)(sizes)
    np.testing.assert_array_equal(found, np.floor(np.log2(sizes.sum(axis=1, dtype=float))))
    assert_same_bits(jax.jit(total_exponent)(np.pad(sizes, ((0, 0), (3, 500)))), found)
