"""`jboost.dask` on a local cluster gives what `jboost.fit` and `jboost.predict` give in one process."""

import asyncio
import functools
import itertools
import os
import signal
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import jax
import numpy as np
import pytest
from helpers import assert_same_bits, make_table

import jboost

distributed = pytest.importorskip("distributed")

import dask  # noqa: E402
import dask.array as da  # noqa: E402
import dask.dataframe as dd  # noqa: E402
import pandas as pd  # noqa: E402
import psutil  # noqa: E402

from jboost.dask._partitions import check_aligned, compute_together, joined  # noqa: E402
from jboost.dask._workers import _visible_gpus, assign_gpus  # noqa: E402

pytestmark = pytest.mark.slow
ROWS = 401
FEATURES = ["a", "b", "town", "size", "day"]
SAMPLED = dict(n_rounds=4, max_depth=3, subsample=0.8, max_bin=16, device="cpu")  # a sample depends on the rows' order
TABLE, LABELS = make_table(rows=ROWS, categories=1000)


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    env = {"JAX_PLATFORMS": "cpu"}
    if sys.dont_write_bytecode:  # or each fit would compile the sources of JAX, pandas and Dask again
        env |= {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(tmp_path_factory.mktemp("bytecode"))}
    loopback = dict(host="127.0.0.1", dashboard_address=None, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"})
    with (
        dask.config.set({"distributed.deploy.lost-worker-timeout": "10 minutes"}),  # a restart may be slow
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, env=env, **loopback) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(autouse=True)
def _on_the_cpu():
    with jax.default_device(jax.devices("cpu")[0]):
        yield


def make_parts():
    """Frames of uneven lengths. One is empty, and their categories differ."""
    rng = np.random.default_rng(0)
    size, town = np.sort(rng.integers(4, size=ROWS)) + rng.integers(3, size=ROWS), rng.integers(5, size=ROWS)
    frame = pd.DataFrame(
        {
            "a": TABLE[:, 0],
            "b": TABLE[:, 1],
            "town": pd.Series([f"town {x}" for x in town], dtype="string").mask(np.arange(ROWS) < 30),
            "size": 10 * size,
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(10**8, size=ROWS), "s"),
            "weight": rng.lognormal(size=ROWS),
            "margin": rng.normal(0, 0.1, ROWS),
        }
    ).set_axis(pd.Index(rng.permutation(ROWS), name="id"))
    frame["y"] = LABELS + size % 2 + town % 2 + frame["day"].dt.year % 2
    edges = [0, 30, 30, 150, 290, 340, ROWS]
    return [frame.iloc[first:end].astype({"size": "category"}) for first, end in itertools.pairwise(edges)]


def frame_of(parts):
    meta = dd.utils.clear_known_categories(make_parts()[0].iloc[:0])
    return dd.from_delayed(parts, meta=meta, verify_meta=False)


def lazy_frame():
    return frame_of([dask.delayed(part) for part in make_parts()])


def rows_of(frame):
    return jboost.EvalSet(frame[FEATURES], frame["y"], frame["weight"], frame["margin"])


def assert_no_training_process_is_left(client):
    def count():
        return len(psutil.Process().children())

    for _ in range(100):
        if not any(client.run(count).values()):
            return
        time.sleep(0.1)
    pytest.fail("A training process outlived its fit")


def test_frames_with_all_kinds_of_column_on_workers_that_have_used_jax(client):
    @jboost.metrics.register
    class Power(jboost.metrics.Metric):
        name = "power"
        exponent: float = 3.0

        def row_scores(self, preds, labels):
            warnings.warn("A metric's warning", stacklevel=1)
            return abs(preds - labels) ** self.exponent

    client.run(lambda: int(jax.numpy.ones(2).sum()))
    workers = sorted(client.nthreads())
    parts = [client.scatter(part, workers=[workers[nth]]) for part, nth in zip(make_parts(), [1, 0, 0, 1, 1, 0])]
    training, held_out = frame_of(parts[:-1]), frame_of(parts[-1:])
    params = SAMPLED | dict(n_rounds=40, learning_rate=1, eval_metric=["rmse", "power"], early_stopping_rounds=2)

    def fit(function, training, held_out):
        sets = {"train": rows_of(training), "held out": rows_of(held_out)}
        with pytest.warns(UserWarning, match="A metric's warning"):
            return function(params, **vars(rows_of(training)), eval_set=sets, key=jax.random.key(3))

    model = fit(functools.partial(jboost.dask.fit, client), training, held_out)
    expected = fit(jboost.fit, *client.compute([training, held_out], sync=True))
    assert_same_bits(model, expected)
    assert 2 < model.n_rounds < 40 and model.categories["size"] == (0, 10, 20, 30, 40, 50)
    assert model.feature_kinds == ("number", "number", "category", "category", "datetime")
    assert_no_training_process_is_left(client)

    predictions = jboost.dask.predict(model, held_out[FEATURES], base_margin=held_out["margin"])
    own = make_parts()[-1]
    assert_same_bits(
        client.compute(predictions, sync=True).to_numpy(),
        jboost.predict(expected, own[FEATURES], base_margin=own["margin"]),
    )


def test_a_class_from_a_script_or_a_notebook_keeps_its_fields_on_a_worker(client):
    class Scaled(jboost.objectives.Objective):
        scale: float = 1.0

    def leaves():
        return jax.tree.leaves(Scaled(scale=2.0))

    assert list(client.run(leaves).values()) == [[2.0], [2.0]]


@pytest.mark.parametrize("victim", ["worker", "training process"])
def test_a_death_during_a_fit_raises(client, victim):
    def deadly(margin, label):
        if jax.process_index() == 1:
            os.kill(os.getppid() if victim == "worker" else os.getpid(), signal.SIGKILL)
            time.sleep(60)
        return (margin - label) ** 2

    message = "left the cluster during the fit" if victim == "worker" else "ended with the exit code -9"
    with pytest.raises(RuntimeError, match=message):
        jboost.dask.fit(client, {"objective": jboost.objectives.from_loss(deadly)}, *map(da.asarray, (TABLE, LABELS)))
    client.wait_for_workers(2, timeout=120)  # the cluster replaces a dead one
    assert_no_training_process_is_left(client)


def test_an_error_in_one_workers_rows_is_raised_as_it_is(client):
    with pytest.raises(TypeError, match="^y must hold numbers"):
        labels = np.where(np.arange(ROWS) == ROWS - 1, "word", LABELS.astype(object))
        jboost.dask.fit(client, SAMPLED, da.from_array(TABLE, 100), da.from_array(labels, 100))


def test_arrays_with_other_chunks_and_a_worker_without_rows(client):
    grades, qid = np.digitize(LABELS, [-0.5, 0.5]), np.arange(ROWS) % 30
    params, holder = SAMPLED | {"objective": "rank:ndcg", "gamma": 0.01}, next(iter(client.nthreads()))
    X, y, queries = client.persist(
        [da.from_array(TABLE, (100, 4)), da.from_array(grades, 170), da.from_array(qid, -1)], workers=[holder]
    )
    one_row = jboost.EvalSet(X[:1], y[:1], qid=queries[:1])  # so one process has none of this set
    with ThreadPoolExecutor(1) as pool:
        fitting = pool.submit(jboost.dask.fit, client, params, X, y, qid=queries, eval_set=[one_row])
        # Dask never retires a worker with a long-running task, and does not close its cluster as idle.
        while not all(worker.long_running for worker in client.cluster.scheduler.workers.values()):
            assert not fitting.done(), fitting.result()
            time.sleep(0.1)
        model = fitting.result()
    one_row = jboost.EvalSet(TABLE[:1], grades[:1], qid=qid[:1])
    assert_same_bits(model, jboost.fit(params, TABLE, grades, qid=qid, eval_set=[one_row]))


@pytest.mark.parametrize("count", [1, 3, 7])
def test_shares_are_equal_runs_and_stay_aligned_after_a_random_step(client, count):
    numbers = pd.DataFrame({"x": np.arange(5), "y": -np.arange(5), "unused": 0})
    frame = dd.from_pandas(numbers, 2).map_partitions(lambda x: x.sample(frac=1, ignore_index=True), meta=numbers)
    computed = compute_together(client, {"X": frame[["x"]], "y": frame["y"].repartition(npartitions=1)})
    check_aligned(computed)
    X, y = ([*map(joined, client.gather(x.shares(client, count)))] for x in computed.values())
    assert len(X) == count and np.ptp([len(share) for share in X]) <= 1
    assert sorted(pd.concat(X)["x"]) == list(range(5))
    assert [share["x"].tolist() for share in X] == [(-share).tolist() for share in y]


def test_rows_that_lie_in_order_need_not_move(client):
    for workers in itertools.permutations(client.nthreads()):
        parts = [client.scatter(part, workers=[workers[nth // 3]], hash=False) for nth, part in enumerate(make_parts())]
        computed = compute_together(client, {"X": frame_of(parts)})
        assert computed["X"].workers_in_order(client, client.nthreads()) == list(workers)


def test_bad_arguments_are_refused_before_training(client):
    frame, X, y = lazy_frame(), da.from_array(TABLE, 100), da.from_array(LABELS, 100)
    backwards = dd.from_pandas(pd.concat(make_parts())["y"].iloc[::-1], 3, sort=False)
    for changes, error, message in [
        (dict(client=SAMPLED), TypeError, "first argument must be a distributed.Client, but is a dict"),
        (dict(params={"max_dept": 3}), ValueError, "Did you mean 'max_depth'"),
        (dict(params={"categorical_encoding": "target"}), TypeError, "needs the whole table at once"),
        (dict(X=y), ValueError, "X must have two axes"),
        (dict(y=LABELS), TypeError, "y must be a Dask array, data frame or series, but is a ndarray"),
        (dict(y={"count": y[1:]}), ValueError, r"y\['count'\] has 400 rows, but X has 401"),
        (dict(X=X[y > 99], y=y[y > 99]), ValueError, "X must have at least one row"),
        (dict(eval_set={"valid": (X, y[1:])}), ValueError, "valid's y has 400 rows, but valid's X has 401"),
        (dict(X=frame[FEATURES], y=backwards), ValueError, "y has the index of X in another order"),
    ]:
        with pytest.raises(error, match=message):
            jboost.dask.fit(**dict(client=client, params=SAMPLED, X=X, y=y) | changes)


def test_a_cluster_with_tls_is_not_silently_bypassed():
    client = mock.Mock(distributed.Client, asynchronous=False, nthreads=lambda: {"tls://127.0.0.1:1": 1})
    with pytest.raises(ValueError, match="pass allow_unencrypted=True"):
        jboost.dask.fit(client, {}, da.asarray(TABLE), da.asarray(LABELS))


@pytest.mark.parametrize(
    ("listed", "found", "expected"),
    [
        ([None, None, None], 2, [0, 1]),  # the third worker has no GPU left
        (["0,1,2", "1,2,0", "2,0,1"], 3, [0, 0, 0]),  # as dask-cuda lists them, each with its own first
        (["GPU-a, GPU-b", "GPU-a"], 2, [1, 0]),
        ([None, None], 0, []),
    ],
)
def test_each_worker_gets_a_gpu_of_its_own(listed, found, expected, monkeypatch):
    monkeypatch.setattr(jboost.dask._workers, "_count_gpus", lambda: found)
    visible = {}
    for host, (port, names) in itertools.product(("127.0.0.1", "127.0.0.2"), enumerate(listed)):
        with mock.patch.dict(os.environ, {"CUDA_VISIBLE_DEVICES": names} if names else {}, clear=True):
            visible[f"tcp://{host}:{port}"] = asyncio.run(_visible_gpus())
    assert [gpu for _, gpu in sorted(assign_gpus(visible).items())] == expected * 2


@pytest.mark.parametrize("options", [{}, {"output": "margin", "n_rounds": 2}, {"output": "leaf"}])
def test_predictions_of_a_frame_keep_its_index(options):
    frame = lazy_frame()
    whole = frame.compute(scheduler="sync")
    model = jboost.fit(SAMPLED, whole[FEATURES], whole["y"])
    lazy = jboost.dask.predict(model, frame[FEATURES[::-1]], **options)
    expected = np.asarray(jboost.predict(model, whole[FEATURES], **options))
    predictions = lazy.compute(scheduler="sync")
    assert lazy.npartitions == frame.npartitions and lazy.ndim == expected.ndim
    assert predictions.index.equals(whole.index) and predictions.index.name == "id"
    assert_same_bits(predictions.to_numpy(), expected)
    with pytest.raises(ValueError, match="town"):
        jboost.dask.predict(model, frame[["a", "b", "size", "day"]])
    with pytest.raises(ValueError, match="base_margin has 2 partitions, but X has 6"):
        jboost.dask.predict(model, frame[FEATURES], base_margin=frame["margin"].repartition(npartitions=2))


def test_predictions_of_an_array_are_lazy():
    labels, margins = np.digitize(LABELS, [-0.5, 0.5]), TABLE[:, :3].clip(-1, 1) > 0
    model = jboost.fit(SAMPLED | {"objective": "multi:softprob", "num_class": 3}, TABLE, labels, base_margin=margins)
    seen = []
    X = da.from_array(TABLE, (100, 4)).map_blocks(lambda x: seen.append(x) or x, meta=TABLE[:0])
    lazy = jboost.dask.predict(model, X, base_margin=da.from_array(margins, (170, 2)))
    assert lazy.shape == (ROWS, 3) and lazy.dtype == np.float32 and not seen
    assert_same_bits(lazy.compute(scheduler="sync"), jboost.predict(model, TABLE, base_margin=margins))
    kept = jboost.dask.predict(model, X[da.from_array(labels > 0, 100)], base_margin=0.5)  # of unknown chunk sizes
    assert_same_bits(kept.compute(scheduler="sync"), jboost.predict(model, TABLE[labels > 0], base_margin=0.5))
    with pytest.raises(ValueError, match="base_margin"):
        jboost.dask.predict(model, X)


def test_a_frame_that_is_given_to_plain_functions_names_the_ones_for_dask():
    table, labels = pd.DataFrame({"a": np.arange(20.0), "b": np.arange(20.0) % 3}), np.arange(20.0)
    lazy, model = dd.from_pandas(table, npartitions=2), jboost.fit({"n_rounds": 2}, table, labels)
    for call in (lambda: jboost.fit({}, lazy, labels), lambda: jboost.predict(model, lazy)):
        with pytest.raises(TypeError, match="X is a Dask frame. Use jboost.dask.fit"):
            call()
