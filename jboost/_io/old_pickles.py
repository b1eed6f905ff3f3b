"""Opens the pickles of the first release, 61b54a4, which have no version and name its private classes."""

import functools
from typing import Any

import numpy as np

from jboost._base.extensible import Closure
from jboost._base.settings import PerRound, Settings, UpTo
from jboost._columns.schema import Schema
from jboost._config.params import Params
from jboost._data.binning.bins import Bins
from jboost._data.tables import Encoded
from jboost._forest.nodes import Routes
from jboost._kernels.sparse import SparseRows
from jboost._model.model import Model
from jboost._train.checkpoints.checkpoint import Checkpoint
from jboost.metrics._ranking import AveragePrecision, NormalizedDcg, PrecisionAtK
from jboost.objectives._from_gradients import FromGradients
from jboost.objectives._from_loss import FromLoss


class Attributes:
    """Stands in for a class that is gone, and holds what its pickle held."""


# The classes that no longer live where those pickles look for them.
MOVED: dict[str, dict[str, type]] = {
    "jboost._data.bins": {"Bins": Bins},
    "jboost._data.schema": {"Schema": Attributes},
    "jboost._train.checkpoint": {"Checkpoint": Checkpoint},
    "jboost._extensible": {"Closure": Closure},
    "jboost._kernels.interface": {"DenseBins": Attributes, "Routes": Routes},
    "jboost._model": {"Model": Model, "Forest": Attributes},
    "jboost._params": {"Params": Params},
    "jboost._settings": {"PerRound": PerRound, "UpTo": UpTo},
    "jboost._sharding": {"Layout": Attributes},
    "jboost.metrics._ranking": {
        "Ndcg": NormalizedDcg,
        "MeanAveragePrecision": AveragePrecision,
        "Precision": PrecisionAtK,
    },
    "jboost.objectives._custom": {"FromGradients": FromGradients, "FromLoss": FromLoss},
}


@functools.singledispatch
def from_unversioned(_: Any, old: dict[str, Any]) -> dict[str, Any]:
    """Turn the attributes that the first release pickled into a state. An estimator's need no change."""
    return old


@from_unversioned.register
def _settings(blank: Settings, old: dict[str, Any]) -> dict[str, Any]:
    old.pop("_structure", None)
    settings = {name: blank._kind(name).stored(old.pop(name)) for name in blank._fields() if name in old}
    return {"settings": settings, "others": old}


@from_unversioned.register
def _model(_: Model, old: dict[str, Any]) -> dict[str, Any]:
    forest, features = old.pop("_forest"), vars(old.pop("_schema"))
    return old | {
        "trees": forest._routes._asdict() | {"gain": forest.gain, "cover": forest.cover},
        "features": features,
    }


@from_unversioned.register
def _encoded(_: Encoded, old: dict[str, Any]) -> dict[str, Any]:
    return {
        "values": vars(values) if isinstance(values := old["_values"], SparseRows) else values,
        "features": vars(old["_schema"]),
    }


@from_unversioned.register
def _bins(_: Bins, old: dict[str, Any]) -> dict[str, Any]:
    matrix = dict(vars(old["_matrix"]))
    edges = np.asarray(old["_edges"])
    schema = Schema.restored(vars(old["_schema"]))
    rows = sum(old["_layout"].counts)
    del matrix["categorical"]
    if "tiles" in matrix:
        edges = edges[..., :-1]  # they ended in one more infinity
    else:
        del matrix["n_cells"]
    stack = matrix["n_bins"].shape[:-1]
    added = {
        "n_categories": schema.count_categories(schema.n_features),
        "size": np.array([rows, schema.n_features], np.int32),
    }
    matrix |= {name: np.broadcast_to(x, stack + x.shape) for name, x in added.items()}
    return {
        "matrix": matrix | {"edges": edges, "bitset_words": schema.bitset_words},
        "features": schema.write(),
        "max_bin": old["_max_bin"],
        "rows": rows,
    }
