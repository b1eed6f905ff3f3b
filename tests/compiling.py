"""Importing this fixture makes a test module compile faster, and run slower."""

import jax
import pytest


@pytest.fixture(scope="module", autouse=True)
def unoptimized():
    """For tests of values on few rows. Those that compare bits between programs need the optimiser."""
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", before or jax.default_backend() == "cpu")
    yield
    jax.config.update("jax_disable_most_optimizations", before)
