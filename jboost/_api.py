"""Every public name of the package. Importing this module imports JAX."""

from jboost import metrics, objectives, trees
from jboost._auto.fit import auto_fit
from jboost._base.settings import PerOutput, PerRound
from jboost._config.grid import grid
from jboost._config.params import Params
from jboost._data.binning.bins import Bins
from jboost._data.binning.sources import bin_features
from jboost._data.tables import Encoded, encode
from jboost._io.lightgbm.reading import from_lightgbm
from jboost._io.saving import load, save
from jboost._io.xgboost.reading import from_xgboost
from jboost._io.xgboost.writing import to_xgboost
from jboost._model.auto_report import AutoMember, AutoReport
from jboost._model.model import Model
from jboost._predict.dump import dump
from jboost._predict.explain import explain
from jboost._predict.importance import feature_importance
from jboost._predict.interactions import shap_interactions
from jboost._predict.predict import predict
from jboost._predict.shap import shap_values
from jboost._predict.soft import soft_predict
from jboost._train.checkpoints.checkpoint import Checkpoint
from jboost._train.cross_validate import CrossValidation, cross_validate
from jboost._train.evaluation import EvalSet
from jboost._train.fit import fit
from jboost._train.refit import refit
from jboost._train.step import State, StepInfo, init, step
from jboost._versions import __version__ as __version__
from jboost._versions import show_versions

__all__ = [
    "AutoMember",
    "AutoReport",
    "Bins",
    "Checkpoint",
    "CrossValidation",
    "Encoded",
    "EvalSet",
    "Model",
    "Params",
    "PerOutput",
    "PerRound",
    "State",
    "StepInfo",
    "auto_fit",
    "bin_features",
    "cross_validate",
    "dump",
    "encode",
    "explain",
    "feature_importance",
    "fit",
    "from_lightgbm",
    "from_xgboost",
    "grid",
    "init",
    "load",
    "metrics",
    "objectives",
    "predict",
    "refit",
    "save",
    "shap_interactions",
    "shap_values",
    "show_versions",
    "soft_predict",
    "step",
    "to_xgboost",
    "trees",
]
