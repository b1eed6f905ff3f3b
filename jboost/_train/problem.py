"""Reads and checks the arguments of a fit."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh

from jboost._base.combinations import refuse_conflicts
from jboost._base.extensible import Closure
from jboost._base.settings import Count
from jboost._common.arrays import AnyArray
from jboost._common.threads import limited_threads
from jboost._config.device import find_device, moved
from jboost._config.params import Params, as_params
from jboost._data.binning.sources import Source, devices_for, open_source
from jboost._data.precision import check_traced_labels, check_traced_table
from jboost._data.tables import arrays_among
from jboost._distributed.meshes import uncommitted
from jboost._distributed.processes import Processes
from jboost._jax.checks import Report
from jboost._jax.host import on_host_if_cheap
from jboost._kernels.backend import BackendName
from jboost._model.model import Model, check_base_margin, check_no_encoder, read_model, with_padded_trees
from jboost._programs.placement import Placement
from jboost._tables.frames import check_indexes
from jboost._train.checkpoints.fingerprint import fingerprint
from jboost._train.config import Hyperparameters
from jboost._train.continuing import with_schema
from jboost._train.evaluation import (
    EvalSet,
    Evaluation,
    check_label_names,
    check_watched,
    in_watched_order,
    read_eval_sets,
)
from jboost._train.runner.optimizer import read_optimizer
from jboost._train.targets import Targets, read_targets
from jboost.objectives._base import Objective

T = TypeVar("T")


class Problem(NamedTuple):
    """The arguments of a fit, read and checked."""

    hyperparameters: Hyperparameters
    given_key: Any
    source: Source
    targets: Targets
    sets: dict[str, Evaluation]
    init_model: Model | None
    capacity: int | None  # the rounds that are reserved
    optimizer: Any  # the user's optax transformation
    update: Closure | None  # its `update`, as compiled code takes it
    placement: Placement
    report: Report  # on what was traced, and so could not be checked while it was read

    @property
    def params(self) -> Params:
        return self.hyperparameters.params

    @property
    def objective(self) -> Objective:
        return self.hyperparameters.objective

    @property
    def outputs(self) -> int:
        return self.objective.n_outputs(self.targets.labels.shape)

    @property
    def first_round(self) -> AnyArray:
        return self.hyperparameters.first_round

    @property
    def has_folds(self) -> bool:
        return any(evaluation.side for evaluation in self.sets.values())

    def map_grid(self, function: Callable[[Hyperparameters], T], grid: Params | None) -> T:
        """Apply a function to the hyperparameters of each point of a grid, or without one to the problem's own."""
        if grid is None:
            return function(self.hyperparameters)
        rows = self.targets.shapes(in_folds=True)

        def of_point(params: Params) -> T:
            return function(Hyperparameters.of(params, self.given_key, self.first_round, rows, [rows]))

        return self.placement.map(of_point, grid) if self.placement.is_eager else jax.vmap(of_point)(grid)


def read_problem(
    params: Params | Mapping[str, Any],
    rows: EvalSet,
    *,
    eval_set: Any = None,
    key: AnyArray | None = None,
    init_model: Model | None = None,
    capacity: int | None = None,
    optimizer: Any = None,
    mesh: Mesh | None = None,
    backend: BackendName = "auto",
    fold_sets: Mapping[str, str] | None = None,
    other_inputs: Any = (),
) -> Problem:
    """Read the arguments of `fit`, check their shapes and types, and choose the placement. Host arrays stay there.

    `rows` holds the training table and what goes with it.
    A run on folds has `fold_sets` in the place of `eval_set`: by name, the side of a fold that is scored. Anything
    further that the run reads, and that may be traced, belongs in `other_inputs`.
    """
    X, y, sample_weight, base_margin, qid = rows.X, rows.y, rows.sample_weight, rows.base_margin, rows.qid
    devices = devices_for(X, mesh)
    with (processes := Processes(devices.mesh)).failing_together():
        params = as_params(params)._for_labels(y)
        params._check_single()
        refuse_conflicts(*params._features, "an unencoded table")  # all callers but `init` encode it first
        if init_model is not None:
            init_model = with_padded_trees(read_model(init_model))
            check_no_encoder(init_model, "init_model")
            check_base_margin(init_model, base_margin, "init_model")
        if capacity is not None:
            capacity = Count(1).clean("capacity", capacity)
        elif init_model is not None and init_model._is_reserved:
            capacity = init_model._sizes.rounds
        check_indexes(**vars(rows))
        if (device := find_device(params.device, devices.mesh)) is not None:
            X, y, key = (moved(x, device) for x in (X, y, key))
            sample_weight, base_margin, qid = (moved(x, device) for x in (sample_weight, base_margin, qid))
            init_model = jax.device_put(init_model, device)
        if devices.mesh is not None:
            key, init_model = uncommitted((key, init_model))
        like, objective = None if init_model is None else init_model._schema, params._objective()
        with limited_threads(params.nthread):
            source = open_source(X, params, devices, like, sample_weight)
        has_linear_leaves = params.linear_tree or (init_model is not None and init_model._forest.linear is not None)
        source = source.with_values(X, "A linear leaf") if has_linear_leaves else source
        init_model = None if init_model is None else with_schema(init_model, source.schema)
        # A splitter of folds needs the values of the labels that a user's `jit` has closed over.
        with jax.ensure_compile_time_eval() if fold_sets else contextlib.nullcontext():
            targets = read_targets(objective, source.layout, y, sample_weight, base_margin, qid)
        sets = read_eval_sets(eval_set, source.schema, objective, targets)
        sets = {name: jax.tree.map(lambda x: moved(x, device), one) for name, one in sets.items()}
        for name in (name for name, one in sets.items() if has_linear_leaves and one.bins is not None):
            raise TypeError(f"A linear leaf needs the features' values, but {name}'s X is binned. Pass the table.")
        sets |= {name: Evaluation(None, targets, side=side) for name, side in (fold_sets or {}).items()}
        if params.early_stopping_rounds and not sets:
            raise ValueError("early_stopping_rounds needs an eval_set to watch")
        first_round = np.int32(0) if init_model is None else on_host_if_cheap(init_model.n_rounds)
        shapes, *others = (x.shapes(bool(fold_sets)) for x in (targets, *(one.targets for one in sets.values())))
        hyperparameters = Hyperparameters.of(params, key, first_round, shapes, others)
        update = read_optimizer(optimizer, source.layout.capacity, objective.n_outputs(targets.labels.shape))
        arrays = arrays_among(X, y, sample_weight), source.arrays, targets, sets, params, key, init_model
        inputs = device, arrays, hyperparameters, update, other_inputs
        placement = Placement.of(backend, inputs, devices.mesh, params.nthread)
        if any(x._holds_tracer for x in (hyperparameters.objective, *hyperparameters.metrics)):
            placement = placement.exact()
        report = check_traced_table(X, params) + check_traced_labels(y)
        check_label_names(y, eval_set)
        if params.early_stopping_rounds and not fold_sets:
            sets = in_watched_order(sets, eval_set, placement.is_eager)
            report += check_watched(sets, source.table, targets)
        if processes.several:
            shared = hyperparameters.params._of_model(), hyperparameters.key, init_model
            processes.check_same(fingerprint(*shared), "params, key and init_model")
    return Problem(
        hyperparameters, key, source, targets, sets, init_model, capacity, optimizer, update, placement, report
    )
