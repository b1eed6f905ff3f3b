"""The tables in the docs leave nothing out, and agree with the code."""

import ast
import re
from pathlib import Path

import pytest

from jboost import Params, metrics, objectives
from jboost._base.settings import Number
from jboost._config.params import FIXED, IGNORED, OBJECTIVE_SETTINGS

PARAMETERS = [name for name in Params._fields() if not name.startswith("_")]
DOCS = Path(__file__).parents[1] / "docs"


def read_rows(page):
    """The cells of each table row that begins with a name."""
    lines = re.findall(r"^\| `([^`]+)` \|(.*)\|$", (DOCS / page).read_text(encoding="utf-8"), re.MULTILINE)
    return {name: [cell.strip() for cell in cells.split("|")] for name, cells in lines}


def built_in(package):
    return {name: kind for name, kind in package._registry._BY_NAME.items() if kind.__module__.startswith("jboost")}


def test_no_parameter_is_left_out():
    assert read_rows("parameters.md").keys() == {*PARAMETERS, *FIXED}
    assert set(re.findall(r"`(\w+)`", (DOCS / "parameters.md").read_text(encoding="utf-8"))) >= IGNORED


@pytest.mark.parametrize("name", PARAMETERS)
def test_aliases_defaults_and_kinds(name):
    aliases, default, _, kind, _ = read_rows("parameters.md")[name]
    assert tuple(re.findall(r"`(\w+)`", aliases)) == Params._fields()[name].metadata["aliases"]
    owners = built_in(objectives).values() if name in OBJECTIVE_SETTINGS else [Params]
    owner = next(owner for owner in owners if name in owner._fields())
    assert ast.literal_eval(default.strip("`")) == owner._fields()[name].default
    is_traced = isinstance(owner._kind(name), Number) or name == "seed"
    assert kind == ("traced" if is_traced else "sized" if getattr(owner._kind(name), "sweepable", False) else "static")


def test_every_objective_is_listed_with_its_default_metric():
    listed = {name: cells[-1].strip("`") for name, cells in read_rows("objectives.md").items()}
    assert listed == {name: kind().default_metric for name, kind in built_in(objectives).items()}


def test_every_metric_is_listed_with_its_direction():
    listed = {name: cells[0] for name, cells in read_rows("metrics.md").items()}
    assert listed == {name: "higher" if kind.maximize else "lower" for name, kind in built_in(metrics).items()}
