"""Gradient-boosted trees as a pure JAX function."""

from jboost import metrics, objectives
from jboost._data.bins import Bins, bin_features
from jboost._io.saving import load, save
from jboost._io.xgboost_export import to_xgboost
from jboost._io.xgboost_import import from_xgboost
from jboost._model import Model
from jboost._params import Params
from jboost._predict.predict import predict
from jboost._settings import PerRound
from jboost._train.fit import fit
from jboost._train.state import State
from jboost._train.step import StepInfo, init, step

__version__ = "0.1.0"

__all__ = [
    "Bins",
    "Model",
    "Params",
    "PerRound",
    "State",
    "StepInfo",
    "bin_features",
    "fit",
    "from_xgboost",
    "init",
    "load",
    "metrics",
    "objectives",
    "predict",
    "save",
    "step",
    "to_xgboost",
]
