"""The example's server, under gunicorn with --preload, in a Python that cannot import JAX."""

import contextlib
import http.client
import importlib.util
import json
import os
import runpy
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
import pytest
from helpers import ROOT

import jboost

EXAMPLE = ROOT / "examples" / "serve_over_http.py"


def python_without_jax(folder):
    """Returns the command and the environment of a Python that sees only the packages that serving needs."""
    folder.mkdir()
    for name in ("jboost", "numpy", "narwhals", "safetensors", "gunicorn", "packaging"):
        (folder / name).symlink_to(Path(importlib.util.find_spec(name).origin).parent)
    (folder / EXAMPLE.name).symlink_to(EXAMPLE)
    return [sys.executable, "-S"], os.environ | {"PYTHONPATH": str(folder), "HOME": str(folder)}


@contextlib.contextmanager
def server(python, environment):
    """Gives a function that sends a request, and returns the status and the answer."""

    def ask(method, body=None):
        with contextlib.closing(http.client.HTTPConnection(*address, timeout=60)) as connection:
            connection.request(method, "/", body if body is None or isinstance(body, bytes) else json.dumps(body))
            return (response := connection.getresponse()).status, json.load(response)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        address, options = listener.getsockname(), ["--preload", "--workers=2", f"--bind=fd://{listener.fileno()}"]
        command = [*python, "-m", "gunicorn", *options, 'serve_over_http:make_app("loans.jboost")']
        process = subprocess.Popen(command, env=environment, pass_fds=[listener.fileno()])
    try:
        yield ask
    finally:
        process.terminate()
        process.wait(60)


@pytest.mark.slow
def test_workers_that_were_forked_serve_a_model_of_auto_fit(tmp_path, monkeypatch):
    pytest.importorskip("gunicorn")
    monkeypatch.chdir(tmp_path)
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        example = runpy.run_path(str(EXAMPLE), run_name="__main__")
    model, loans = example["model"], example["loans"][:300]
    rows = loans.assign(applied=loans["applied"].dt.strftime("%Y-%m-%d")).to_dict("records")
    expected = np.asarray(jboost.predict(model, loans))
    python, environment = python_without_jax(tmp_path / "packages")
    assert (
        b"No module named 'jax'"
        in subprocess.run([*python, "-c", "import jax"], env=environment, capture_output=True).stderr
    )

    with server(python, environment) as ask, ThreadPoolExecutor(4) as threads:
        columns = {"income": "number", "purpose": "category", "applied": "datetime"}
        categories, classes = {"purpose": ["car", "house", "travel"]}, ["defaulted", "repaid"]
        assert ask("GET") == (200, {"columns": columns, "categories": categories, "classes": classes})
        status, answer = ask("POST", rows)
        assert status == 200 and answer["labels"] == np.where(expected > 0.5, "repaid", "defaulted").tolist()
        np.testing.assert_allclose(answer["probabilities"], expected, rtol=1e-6)
        one_by_one = threads.map(lambda row: ask("POST", row)[1]["probabilities"][0], rows[:20])
        np.testing.assert_allclose(list(one_by_one), expected[:20], rtol=1e-6)
        status, answer = ask("POST", {"income": 1})
        assert status == 400 and "lacks columns that the model was fitted on: 'purpose', 'applied'" in answer["error"]
        assert ask("POST", b"{")[0] == ask("POST", [rows[0], 7])[0] == 400
