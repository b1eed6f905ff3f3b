"""The disk never serves a wrong program, and its faults cost only time."""

import errno
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import assert_same_bits, compilations, make_table

import jboost
from jboost._base import disk_cache
from jboost._common.errors import PACKAGE
from jboost._kernels.backend import Backend, choose_backend
from jboost._programs import keys
from jboost._programs.program import Program, forget_programs

pytestmark = pytest.mark.skipif(not hasattr(os, "geteuid"), reason="needs POSIX permissions")

X, Y = make_table()
ONES = np.ones(3, np.float32)


@Program
def scaled(arrays, *, factor=2, backend):
    return jax.tree.map(lambda x: x * factor, arrays)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    choose_backend("tuned")  # a GPU's kernels go to the usual folder
    monkeypatch.setenv("JBOOST_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache" / "compiled"


def compiles(arrays=ONES, function=scaled, **static):
    """Whether a process with nothing in memory would compile this call. Either way, it must be right."""
    forget_programs()
    with compilations() as compiled:
        result = function(arrays, **{"backend": Backend()} | static)
    assert_same_bits(jax.device_get(result), jax.tree.map(lambda x: x * static.get("factor", 2), arrays))
    return bool(compiled)


def test_a_stored_program_is_neither_traced_nor_compiled_again(folder):
    traces = []
    counted = Program(lambda arrays, *, backend: traces.append(1) or arrays * 2)
    assert compiles(function=counted) and not compiles(function=counted) and len(traces) == 1
    assert folder.stat().st_mode & 0o777 == 0o700 and [path.stat().st_mode & 0o777 for path in folder.iterdir()] == [
        0o600
    ]


def test_what_a_stored_program_returns_can_be_the_carry_of_a_loop():
    assert compiles() and not compiles()
    result = jax.lax.fori_loop(0, 2, lambda _, x: jnp.ones(3) + x[0], scaled(ONES, backend=Backend()))
    assert result.tolist() == [4, 4, 4] and not scaled(ONES, backend=Backend()).committed


@pytest.mark.parametrize(
    "change",
    [
        dict(arrays=ONES[:2]),
        dict(arrays=np.int32(ONES)),
        dict(arrays=[ONES]),
        dict(arrays={"a": ONES}),
        dict(factor=3),
        dict(backend=Backend(elsewhere=False)),
        dict(function=Program(lambda arrays, *, backend: arrays + arrays)),
    ],
    ids=["shape", "dtype", "list", "dict", "static", "backend", "function"],
)
def test_each_argument_is_part_of_the_key(change):
    assert compiles() and compiles(**change) and not compiles(**change) and not compiles()


@pytest.mark.parametrize(
    ("target", "value"),
    [
        ("jax.__version__", "0.0.1"),
        ("jaxlib.__version__", "0.0.1"),
        ("jboost._programs.keys.SOURCES_DIGEST", "edited"),
        ("jboost._programs.keys.host_cpu", lambda: ["another model"]),
        ("jboost._programs.keys.describe_device", lambda device: ["another card or driver"]),
        ("jboost._kernels.runtime.device.Device.identity", "fewer processors"),
    ],
)
def test_the_software_and_the_hardware_are_part_of_the_key(target, value, monkeypatch):
    assert compiles()
    with monkeypatch.context() as patch:
        patch.setattr(target, value)
        assert compiles()
    assert not compiles()


def test_flags_settings_and_the_device_are_part_of_the_key(monkeypatch):
    assert compiles()
    for setting in (
        jax.enable_x64(True),
        jax.default_matmul_precision("highest"),
        jax.default_device(jax.devices("cpu")[1]),
    ):
        with setting:
            assert compiles() and not compiles()
    with jax.default_device(jax.devices("cpu")[1]):
        assert scaled(ONES, backend=Backend()).devices() == {jax.devices("cpu")[1]}
    with jax.log_compiles(), jax.explain_cache_misses():
        assert not compiles()
    monkeypatch.setenv("XLA_FLAGS", "--xla_cpu_enable_fast_math=false")
    assert compiles()


def test_every_source_file_counts(tmp_path):
    copy = Path(shutil.copytree(PACKAGE, tmp_path / "jboost"))
    digests = [keys.digest_sources(copy)]
    for name in ("_tree/grow.py", "_kernels/native/gain.h", "_kernels/native/cuda/splits.cu"):
        (copy / name).write_bytes((copy / name).read_bytes() + b" ")
        digests.append(keys.digest_sources(copy))
    assert digests[0] == keys.SOURCES_DIGEST and len(set(digests)) == 4


def test_a_program_with_a_users_code_in_it_is_never_stored(monkeypatch):
    class Own(jboost.objectives.Objective):
        def row_gradients(self, margins, labels):
            return margins - labels, jnp.ones_like(margins)

    def stored(changes, **options):
        names = []
        monkeypatch.setattr(disk_cache, "write", lambda key, data: names.append(key.split()[0].rpartition(".")[2]))
        forget_programs()
        jboost.fit({"n_rounds": 1, "max_depth": 1} | changes, bins, Y, **options)
        return sorted(names)

    bins = jboost.bin_features(X)
    assert stored({}) == ["_run_chunk", "first_margins"]
    assert stored({"objective": jboost.objectives.from_loss(optax.l2_loss)}) == stored({"objective": Own()}) == []
    assert stored({}, optimizer=optax.clip(1.0)) == ["first_margins", "row_margins"]
    assert stored({"eval_metric": lambda preds, labels, weights: preds.sum()}, eval_set=(X, Y)) == ["first_margins"]


@pytest.mark.parametrize(
    "damage", [lambda _: b"", lambda data: data[:-1], lambda data: data[:99] + b"?" * 99 + data[198:]]
)
def test_a_damaged_entry_is_replaced(folder, damage):
    assert compiles()
    (path,) = folder.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert compiles() and not compiles()


def test_an_entry_under_anothers_name_is_refused(folder):
    assert compiles(factor=3)
    (other,) = folder.iterdir()
    assert compiles()
    shutil.copy(other, *set(folder.iterdir()) - {other})
    assert compiles()


def test_an_entry_that_xla_refuses_is_compiled_again(monkeypatch):
    write = disk_cache.write
    with monkeypatch.context() as patch:
        patch.setattr(
            disk_cache,
            "write",
            lambda key, data: write(key, pickle.dumps(pickle.loads(data)._replace(serialized=b"?"))),
        )
        assert compiles()
    assert compiles() and not compiles()


@pytest.mark.parametrize("error", [errno.ENOSPC, errno.EROFS, errno.EACCES])
def test_a_full_or_read_only_disk(folder, error, monkeypatch):
    def refuse(*_, **__):
        raise OSError(error, os.strerror(error))

    assert compiles()
    for method in ("replace", "touch"):
        monkeypatch.setattr(Path, method, refuse)
    assert not compiles() and compiles(factor=3) and compiles(factor=3) and len(list(folder.iterdir())) == 1


def test_a_file_in_the_folders_place(folder):
    folder.parent.write_text("notes")
    assert compiles() and compiles() and folder.parent.read_text() == "notes"


def test_only_what_no_one_else_can_write_is_used(folder, monkeypatch):
    assert compiles()
    next(folder.iterdir()).chmod(0o660)
    assert compiles() and not compiles()
    folder.chmod(0o777)
    assert compiles() and compiles(factor=3) and len(list(folder.iterdir())) == 1
    folder.chmod(0o700)
    assert not compiles()
    monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    assert compiles()


def test_the_folder_is_bounded_and_keeps_what_was_used_last(folder, monkeypatch):
    monkeypatch.setenv("JBOOST_CACHE_MB", "1")
    for age, key in enumerate("abc"):
        disk_cache.write(key, bytes(300_000))
        os.utime(disk_cache._path(key), (age, age))
    for name in ("notes.txt", ".jboost-0.tmp"):
        (folder / name).write_bytes(b"old")
        os.utime(folder / name, (0, 0))
    assert disk_cache.read("a")
    disk_cache.write("d", bytes(300_000))
    disk_cache.write("too large", bytes(1_000_000))
    assert [disk_cache.read(key) is not None for key in [*"abcd", "too large"]] == [True, False, True, True, False]
    assert len(list(folder.iterdir())) == 4 and (folder / "notes.txt").exists()


def test_one_variable_turns_it_off(folder, monkeypatch):
    assert compiles()
    monkeypatch.setenv("JBOOST_CACHE_MB", "0")
    assert compiles() and compiles(factor=3) and len(list(folder.iterdir())) == 1
    monkeypatch.setenv("JBOOST_CACHE_MB", "1 GB")
    with pytest.raises(ValueError, match="JBOOST_CACHE_MB must be a whole number"):
        compiles()


SCRIPT = """
import pickle, sys, jax, numpy as np
before = dict(jax.config.values)
import jboost
from helpers import compilations, make_table
X, y = make_table()
with compilations() as compiled:
    model = jboost.fit({"n_rounds": 5}, X, y)
    predictions = np.asarray(jboost.predict(model, X))
assert all(jax.config.values[name] == value for name, value in before.items())
pickle.dump((compiled, model, predictions), sys.stdout.buffer)
"""


def run_processes(count, **environment):
    environment = os.environ | environment | {"PYTHONPATH": os.pathsep.join(sys.path)}
    running = [
        subprocess.Popen([sys.executable, "-W", "error", "-c", SCRIPT], env=environment, stdout=subprocess.PIPE)
        for _ in range(count)
    ]
    return [pickle.loads(process.communicate()[0]) for process in running]


@pytest.mark.slow
def test_eight_processes_at_once_and_then_one_that_compiles_nothing(folder):
    results = run_processes(8)
    ((compiled, *last),) = run_processes(1)
    assert any(its_own for its_own, *_ in results) and not compiled
    assert all(path.suffix != ".tmp" for path in folder.iterdir())
    for _, *result in results:
        assert_same_bits(result, last)


@pytest.mark.slow
def test_beside_jaxs_own_cache(folder, tmp_path):
    """A program that JAX has loaded from its own cache cannot be stored again."""
    own = dict(JAX_COMPILATION_CACHE_DIR=str(tmp_path / "jax"), JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0")
    ((_, *first),) = run_processes(1, **own)
    shutil.rmtree(folder)
    for _ in range(2):
        ((_, *later),) = run_processes(1, **own)
        assert_same_bits(later, first)


@pytest.mark.parametrize(
    ("variables", "folder"),
    [
        ({"JBOOST_CACHE_DIR": "~/own"}, "own"),
        ({"JBOOST_CACHE_DIR": "${HOME}/own"}, "own"),
        ({"XDG_CACHE_HOME": "~/other"}, "other/jboost"),
        ({"XDG_CACHE_HOME": "relative"}, ".cache/jboost"),
        ({"JBOOST_CACHE_DIR": "$NOT_SET/own"}, None),
        ({"JBOOST_CACHE_DIR": "~no-such-user/own"}, None),
        ({"HOME": "~"}, None),
    ],
)
def test_names_of_folders_are_expanded_or_not_used(variables, folder, tmp_path, monkeypatch):
    (work := tmp_path / "work").mkdir()
    monkeypatch.chdir(work)
    for name, value in ({"HOME": str(tmp_path), "JBOOST_CACHE_DIR": "", "XDG_CACHE_HOME": ""} | variables).items():
        monkeypatch.setenv(name, value)
    disk_cache.write("key", b"data")
    assert not list(work.iterdir())
    assert disk_cache.read("key") == (folder and b"data") and (not folder or (tmp_path / folder / "compiled").is_dir())


def test_a_setting_whose_name_holds_log_is_part_of_the_key():
    named = dict(keys.environment(jax.devices()[0])["settings"])
    assert {
        name for name in jax.config.values if "logistic" in name
    } <= named.keys() and "jax_log_compiles" not in named
