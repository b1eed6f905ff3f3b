"""A fit that goes on from a checkpoint gives the bits of one that was never stopped."""

import jax
import numpy as np
import optax
import pytest
from helpers import assert_same_bits, make_table
from sharding_cases import mesh_of

import jboost
from jboost._train.checkpoints.checkpoint import CheckpointWriter

X, Y = make_table(rows=301)
PARAMS = jboost.Params(n_rounds=40, max_depth=3, subsample=0.8, learning_rate=0.6, early_stopping_rounds=4)
MOMENTUM = optax.trace(0.3)


@pytest.fixture(scope="module", autouse=True)
def _on_the_cpu():
    with jax.default_device(jax.devices("cpu")[0]):
        yield


def fit(params=PARAMS, X=X, y=Y, **options):
    return jboost.fit(params, X[:200], y[:200], eval_set=[(X[200:], y[200:])], optimizer=MOMENTUM, **options)


def fit_until(round, path):
    update = CheckpointWriter.update

    def update_and_stop(self, *arguments):
        update(self, *arguments)
        if self.round >= round:
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(CheckpointWriter, "update", update_and_stop)
        fit(checkpoint=jboost.Checkpoint(path, every=2))


def test_early_stopping_and_an_optimizer_go_on_where_they_were(tmp_path):
    expected = fit()
    assert 4 < expected.n_rounds < 40
    fit_until(expected.n_rounds - 3, tmp_path / "progress")
    assert_same_bits(fit(checkpoint=tmp_path / "progress"), expected)
    finished = (tmp_path / "progress").stat().st_ino
    assert_same_bits(fit(checkpoint=tmp_path / "progress"), expected)
    assert (tmp_path / "progress").stat().st_ino == finished and len(list(tmp_path.iterdir())) == 1


def test_another_number_of_devices_can_go_on(tmp_path):
    fit_until(2, tmp_path / "progress")
    assert_same_bits(fit(checkpoint=tmp_path / "progress", mesh=mesh_of(3)), fit())


def test_the_file_of_another_fit_is_refused_and_kept(tmp_path):
    fit_until(2, path := tmp_path / "progress")
    before = path.read_bytes()
    for change in dict(params=PARAMS.replace(gamma=0.1)), dict(y=-Y), dict(key=jax.random.key(1)):
        with pytest.raises(ValueError, match="other parameters or data"):
            fit(checkpoint=path, **change)
    with pytest.raises(ValueError, match="other feature values"):
        fit(X=np.concatenate([X[:200][::-1], X[200:]]), checkpoint=path)
    assert path.read_bytes() == before
    for damaged in b"", b"my notes", before[:-100], before[:500] + b"?" * 300 + before[800:]:
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="is no checkpoint, or is damaged"):
            fit(checkpoint=path)
        assert path.read_bytes() == damaged


def test_bad_arguments(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        fit(checkpoint=tmp_path / "absent" / "progress")
    with pytest.raises(TypeError, match="under jit, vmap or grad"):
        jax.jit(lambda y: fit(y=y, checkpoint=tmp_path / "progress"))(Y)
    with pytest.raises(TypeError, match="must be a jboost.Checkpoint or a path"):
        fit(checkpoint=True)
    with pytest.raises(ValueError, match="every must be a whole number from 1"):
        jboost.Checkpoint(tmp_path, every=0)
