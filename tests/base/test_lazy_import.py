"""The bottom layers import without JAX, and the public names load when they are first used."""

import subprocess
import sys


def test_the_bottom_layers_import_without_jax_and_the_rest_follows_on_first_use():
    code = """
import pkgutil, sys, importlib, numpy
import jboost
for layer in ("jboost._common", "jboost._forest", "jboost._tables", "jboost._columns", "jboost._files"):
    for module in pkgutil.walk_packages(importlib.import_module(layer).__path__, layer + "."):
        importlib.import_module(module.name)
from jboost._links import saved_inverse_link
record = {"name": "binary:logistic", "settings": {}, "complete": True, "predicts_margins": False}
assert saved_inverse_link(record)(numpy.float32([-1000, 0])).tolist() == [0, 0.5]
assert "jax" not in sys.modules
assert "fit" in dir(jboost) and jboost.Params().n_rounds and jboost.objectives.get("reg:squarederror")
assert not hasattr(jboost, "no_such_name")
from jboost import *
assert predict is jboost.predict
"""
    subprocess.run([sys.executable, "-W", "error::RuntimeWarning", "-c", code], check=True)
