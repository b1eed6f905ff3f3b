"""Runs the code in the documentation, and in the docstrings."""

import doctest
import importlib
import inspect
import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jboost

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
IMAGE = re.compile(r"^!\[.*\]\((.*)\)$", re.MULTILINE)
MODULES = ["jboost", "jboost.objectives", "jboost.metrics", "jboost.trees", "jboost.sklearn", "jboost.plot"]
MODULES += ["jboost.serving", "jboost.dask"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: str(page.relative_to(ROOT))
)
def test_the_code_on_a_page_runs(page, tmp_path, monkeypatch):
    pytest.importorskip("matplotlib").use("agg")
    plt = pytest.importorskip("matplotlib.pyplot")
    monkeypatch.chdir(tmp_path)
    text, namespace = page.read_text(), {"__name__": "__main__"}
    if "import shap" in text:
        pytest.importorskip("shap")  # which also hides the warnings that older releases of it give on import
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"), plt.rc_context():
        for block in BLOCK.finditer(text):
            lines_before = "\n" * text.count("\n", 0, block.start(1))  # so that a traceback points into the page
            exec(compile(lines_before + block[1], page, "exec"), namespace)
    plt.close("all")
    if page.parent.name == "tutorials":  # To renew their images, run with --basetemp and copy them from there.
        assert {image.name for image in tmp_path.glob("*.png")} == set(IMAGE.findall(text))


def public(name):
    module = importlib.import_module(name)
    return {name: value for name in module.__all__ if callable(value := getattr(module, name))}


@pytest.mark.parametrize("module", MODULES)
def test_every_public_name_has_an_example_that_runs(module, tmp_path, monkeypatch):
    pytest.importorskip("matplotlib").use("agg")
    monkeypatch.chdir(tmp_path)
    for name, value in public(module).items():
        imports = {"jax": jax, "jnp": jnp, "np": np, "jboost": jboost, "__name__": name}
        example = doctest.DocTestParser().get_doctest(inspect.getdoc(value), imports, name, None, None)
        with monkeypatch.context() as patch:
            for package in (jboost.objectives, jboost.metrics):
                patch.setattr(package._registry, "_BY_NAME", dict(package._registry._BY_NAME))
            failed, attempted = doctest.DocTestRunner().run(example)
        assert attempted and not failed, name
    pytest.importorskip("matplotlib.pyplot").close("all")


@pytest.mark.parametrize("module", MODULES)
def test_every_public_function_says_what_it_takes_and_returns(module):
    for name, function in public(module).items():
        if inspect.isfunction(function):
            signature, text = inspect.signature(function), inspect.getdoc(function)
            assert all(p.annotation is not p.empty for p in signature.parameters.values()), name
            assert ("\nArgs:" in text) == bool(signature.parameters), name
            assert ("\nReturns:" in text) == (signature.return_annotation is not None), name


def test_help_shows_every_parameter():
    defaults = {name: p.default for name, p in inspect.signature(jboost.Params).parameters.items()}
    assert defaults == {name: x for name, x in vars(jboost.Params()).items() if not name.startswith("_")}
    assert defaults["learning_rate"] == 0.3
    assert inspect.signature(jboost.Params().replace).parameters.keys() == defaults.keys()
