"""The sets of hyperparameters that `auto_fit` tries, and how much each effort spends on them."""

from typing import Any, NamedTuple

import numpy as np

from jboost._auto.task import AutoTask
from jboost._config.params import Params

MAX_RATE = 0.2
MIN_TREE_COLUMNS = 8  # or the trees of a narrow table could not find what its columns do together
MAX_NODES = 2**24  # of one fit's trees


class Setting(NamedTuple):
    """One entry of the portfolio: some hyperparameters, and the generated columns that go with them."""

    name: str
    params: dict[str, Any]  # where they differ from COMMON
    pace: float = 1.0  # its rounds over the pilot's, at one rate
    arithmetic: int = 0  # how many such generated columns it may have
    pairs: int = 0  # statistics of two categorical columns
    levels: int = 0  # statistics that treat a number as a category
    as_sets: bool = False

    @property
    def generates(self) -> bool:
        return bool(self.arithmetic or self.pairs or self.levels)


class Effort(NamedTuple):
    """How many settings, rounds and final fits one level of effort allows."""

    settings: tuple[Setting, ...]  # the first has no generated columns, and they are chosen by its gains
    rounds: int  # that a fit should come to
    min_rate: float
    refits: int  # on all rows, divided among the members by weight
    has_networks: bool = False


# Columns are sampled by tree where they can be, since the histograms then skip the others.
COMMON: dict[str, Any] = dict(
    max_depth=6, colsample_bytree=0.5, colsample_bynode=0.6, subsample=0.8, reg_lambda=3, min_child_weight=0.1
)
BY_GRADIENT: dict[str, Any] = dict(sampling_method="gradient_based", subsample=0.45)
LIGHT_PENALTIES: dict[str, Any] = dict(reg_lambda=0.4, min_child_weight=0.03)

PILOT = Setting("pilot", dict(max_depth=5, colsample_bytree=1, colsample_bynode=0.4, min_child_weight=1))
PILOT_RATE, PILOT_ROUNDS, PILOT_ROWS = 0.15, 1000, 200_000
SCREEN = Setting("screen", PILOT.params | dict(colsample_bynode=0.2, max_bin=64))
SCREEN_ROUNDS, SCREEN_ROWS = 80, 20_000
NETWORKS = Setting("networks", {})

# Each adds most to those before it, out of fold, for its cost. They are chosen to differ, not to be good alone. Linear
# leaves, symmetric trees and columns of linear projections each add a tenth of a percent or less, and so are left out.
SETTINGS = (
    Setting("plain", dict(colsample_bytree=0.6, min_child_weight=0.3), as_sets=True),
    Setting(
        "generated",
        BY_GRADIENT | dict(colsample_bytree=0.4, min_child_weight=0.3),
        pace=0.75, arithmetic=16, pairs=16, levels=16,
    ),
    Setting("arithmetic", BY_GRADIENT | dict(colsample_bynode=0.4), pace=0.75, arithmetic=16, pairs=32, as_sets=True),
    Setting(
        "deep",
        dict(max_depth=9, colsample_bytree=0.25, colsample_bynode=0.5, reg_lambda=10, min_child_weight=1, max_bin=64),
        pace=0.8, arithmetic=32, pairs=64,
    ),
    Setting(
        "leaf-wise",
        LIGHT_PENALTIES | dict(grow_policy="lossguide", max_depth=0, max_leaves=12, colsample_bynode=0.7),
        pace=1.4, pairs=16, as_sets=True,
    ),
    Setting("wide", dict(max_depth=5, colsample_bytree=0.15, subsample=0.6), pace=1.1, arithmetic=64, pairs=96),
    Setting(
        "shallow",
        dict(max_depth=3, colsample_bytree=0.4, colsample_bynode=0.7, subsample=0.6),
        pace=1.7, arithmetic=8, pairs=16, levels=4,
    ),
    Setting(
        "sharp",
        LIGHT_PENALTIES | dict(max_depth=4, colsample_bytree=1, colsample_bynode=0.4, subsample=1, max_bin=1024),
        pace=1.5, as_sets=True,
    ),
    Setting(
        "coarse",
        dict(max_depth=7, colsample_bytree=0.3, colsample_bynode=0.4, subsample=0.5, reg_lambda=1, max_bin=16),
        pace=0.6, arithmetic=48, pairs=32,
    ),
    Setting(
        "deep levels",
        dict(max_depth=9, colsample_bytree=0.2, reg_lambda=10, min_child_weight=1, max_bin=64),
        pace=0.8, arithmetic=32, pairs=16, levels=24,
    ),
    Setting("wide levels", dict(colsample_bytree=0.12, subsample=0.6), pace=0.8, arithmetic=48, pairs=48, levels=64),
    Setting("heavy", dict(max_depth=8, colsample_bynode=0.4, subsample=0.6, reg_lambda=30), pace=1.5, pairs=8),
    Setting(
        "random",
        dict(extra_trees=True, max_depth=8, colsample_bytree=0.7, colsample_bynode=0.8, reg_lambda=1),
        pace=1.5, arithmetic=16, pairs=16, as_sets=True,
    ),
)  # fmt: skip

EFFORTS = {
    "fast": Effort(SETTINGS[:2], rounds=400, min_rate=0.03, refits=2),
    "normal": Effort(SETTINGS[:9], rounds=700, min_rate=0.02, refits=8),
    "best": Effort(SETTINGS, rounds=700, min_rate=0.02, refits=12, has_networks=True),
}


def rate_for(setting: Setting, effort: Effort, pilot_rounds: int, rounds: float) -> float:
    """Choose the learning rate that ends after so many rounds. Rate times rounds stays about that of the pilot."""
    return float(np.clip(PILOT_RATE * pilot_rounds * setting.pace / rounds, effort.min_rate, MAX_RATE))


def params_for(
    setting: Setting, task: AutoTask, n_columns: int, rate: float, rounds: int, *, stops_early: bool
) -> Params:
    values = COMMON | setting.params
    # Rounded up, as the count is rounded down.
    values["colsample_bytree"] = max(values["colsample_bytree"], min((MIN_TREE_COLUMNS + 0.5) / n_columns, 1))
    nodes = 2 * (values.get("max_leaves") or 2 ** values["max_depth"])
    return Params(
        **values,
        objective=task.objective,
        eval_metric=task.metric,
        max_cat_to_onehot=4,  # the columns that `as_sets` keeps are split by sets
        learning_rate=rate,
        n_rounds=max(min(rounds, MAX_NODES // (nodes * task.n_outputs)), 1),
        early_stopping_rounds=int(np.clip(2 / rate, 20, 60)) if stops_early else None,
        _has_relative_penalties=True,
    )
