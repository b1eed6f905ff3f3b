"""Fit and predict on Dask's data frames and arrays, with the workers of a Dask cluster."""

import importlib.util

if not all(map(importlib.util.find_spec, ("dask", "distributed", "pandas", "pyarrow"))):
    raise ImportError(
        "jboost.dask needs Dask, with its scheduler and data frames. Install jboost with its extra 'dask'."
    )

from jboost.dask._fit import fit
from jboost.dask._predict import predict

__all__ = ["fit", "predict"]
