"""Every public name of the package. Importing this module imports JAX."""

from jboost import metrics as metrics, objectives as objectives, trees as trees
from jboost._auto.fit import auto_fit as auto_fit
from jboost._base.settings import PerOutput as PerOutput, PerRound as PerRound
from jboost._config.grid import grid as grid
from jboost._config.params import Params as Params
from jboost._data.binning.bins import Bins as Bins
from jboost._data.binning.sources import bin_features as bin_features
from jboost._data.tables import Encoded as Encoded, encode as encode
from jboost._io.lightgbm.reading import from_lightgbm as from_lightgbm
from jboost._io.saving import load as load, save as save
from jboost._io.xgboost.reading import from_xgboost as from_xgboost
from jboost._io.xgboost.writing import to_xgboost as to_xgboost
from jboost._model.auto_report import AutoMember as AutoMember, AutoReport as AutoReport
from jboost._model.model import Model as Model
from jboost._onnx.export import to_onnx as to_onnx
from jboost._predict.dump import dump as dump
from jboost._predict.explain import explain as explain
from jboost._predict.importance import feature_importance as feature_importance
from jboost._predict.interactions import shap_interactions as shap_interactions
from jboost._predict.predict import predict as predict
from jboost._predict.shap import shap_values as shap_values
from jboost._predict.soft import soft_predict as soft_predict
from jboost._train.checkpoints.checkpoint import Checkpoint as Checkpoint
from jboost._train.cross_validate import CrossValidation as CrossValidation, cross_validate as cross_validate
from jboost._train.evaluation import EvalSet as EvalSet
from jboost._train.fit import fit as fit
from jboost._train.refit import refit as refit
from jboost._train.step import State as State, StepInfo as StepInfo, init as init, step as step
from jboost._versions import __version__ as __version__, show_versions as show_versions
