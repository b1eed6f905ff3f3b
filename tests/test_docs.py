"""Runs the code in the documentation, and checks the reference against the package."""

import importlib
import inspect
import re
from pathlib import Path

import jax
import pytest

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MODULES = ["jboost", "jboost.objectives", "jboost.metrics", "jboost.sklearn", "jboost.plot"]


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name)
def test_the_code_on_a_page_runs(page, tmp_path, monkeypatch):
    pytest.importorskip("matplotlib").use("agg")
    plt = pytest.importorskip("matplotlib.pyplot")
    monkeypatch.chdir(tmp_path)
    text, namespace = page.read_text(), {"__name__": "__main__"}
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"), plt.rc_context():
        for block in BLOCK.finditer(text):
            lines_before = "\n" * text.count("\n", 0, block.start(1))  # so that a traceback points into the page
            exec(compile(lines_before + block[1], page, "exec"), namespace)
    plt.close("all")


def signature(function):
    """As the reference writes it: without types, and with double quotes."""
    found = inspect.signature(function)
    bare = [parameter.replace(annotation=parameter.empty) for parameter in found.parameters.values()]
    return str(found.replace(parameters=bare, return_annotation=found.empty)).replace("'", '"')


@pytest.mark.parametrize("name", MODULES)
def test_the_reference_has_every_public_name_with_its_signature(name):
    module = importlib.import_module(name)
    section = re.search(
        rf"^## {re.escape(name)}\n(.*?)(?=^## |\Z)", (ROOT / "docs/reference.md").read_text(), re.M | re.S
    )
    listed = dict(re.findall(r"^\| `(\w+)([^`]*)` \| \S", section[1], re.MULTILINE))
    assert listed.keys() == set(module.__all__) - {"metrics", "objectives"}
    functions = {name: value for name in listed if inspect.isfunction(value := getattr(module, name))}
    assert {name: listed[name] for name in functions} == {name: signature(value) for name, value in functions.items()}
