"""The arguments of `fit`, read and checked."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
from jax import Array
from jax.sharding import Mesh

from jboost._base.settings import Count
from jboost._config.params import Params, as_params
from jboost._config.placement import find_device, moved
from jboost._config.plan import key_data, on_host
from jboost._data.frames import check_indexes
from jboost._data.precision import check_label_precision, check_traced_table
from jboost._data.sources import Source, devices_for, open_source
from jboost._data.tables import arrays_among
from jboost._distributed.meshes import uncommitted
from jboost._distributed.processes import Processes
from jboost._jax.checks import Report
from jboost._jax.transforms import is_eager, is_traced
from jboost._kernels.backend import Backend, BackendName, choose_backend, limited_threads
from jboost._model.model import Model, check_base_margin, check_no_encoder, read_model
from jboost._train.continuing import with_schema
from jboost._train.evaluation import Evaluation, check_label_names, check_watched, in_watched_order, read_eval_sets
from jboost._train.fingerprint import fingerprint
from jboost._train.optimizer import check_optimizer
from jboost._train.targets import Targets, read_targets


class Problem(NamedTuple):
    params: Params
    key: Array  # uint32[2]
    source: Source
    targets: Targets
    sets: dict[str, Evaluation]
    init_model: Model | None
    capacity: int | None  # the rounds that are reserved
    optimizer: Any
    backend: Backend
    inputs: Any  # whatever may tie the fit to a device, or be traced
    report: Report  # on what was traced, and so could not be checked while it was read


def read_problem(
    params: Params | Mapping[str, Any],
    X: Any,
    y: Any,
    *,
    sample_weight: Any,
    base_margin: Any,
    qid: Any,
    eval_set: Any,
    key: Array | None,
    init_model: Model | None,
    capacity: int | None = None,
    optimizer: Any,
    mesh: Mesh | None,
    backend: BackendName,
) -> Problem:
    """Checks shapes and types. What comes from the host stays there."""
    devices = devices_for(X, mesh)
    with (processes := Processes(devices.mesh)).failing_together():
        params = as_params(params)._for_labels(y)
        params._check_single()
        check_optimizer(optimizer)
        if init_model is not None:
            init_model = read_model(init_model)
            check_no_encoder(init_model, "init_model")
            check_base_margin(init_model, base_margin, "init_model")
        if capacity is not None:
            capacity = Count(1).clean("capacity", capacity)
        elif init_model is not None and init_model._is_reserved:
            capacity = init_model._sizes.rounds
        check_indexes(X=X, y=y, sample_weight=sample_weight, base_margin=base_margin, qid=qid)
        if (device := find_device(params.device, devices.mesh)) is not None:
            X, y, sample_weight, base_margin, qid, key = (
                moved(x, device) for x in (X, y, sample_weight, base_margin, qid, key)
            )
            init_model = jax.device_put(init_model, device)
        if devices.mesh is not None:
            key, init_model = uncommitted((key, init_model))
        like, objective = None if init_model is None else init_model._schema, params._objective()
        source = open_source(X, params, devices, like, sample_weight)
        has_lines = params.linear_tree or (init_model is not None and init_model._linear is not None)
        source = source.with_values(X, "A linear leaf") if has_lines else source
        init_model = None if init_model is None else with_schema(init_model, source.schema)
        targets = read_targets(objective, source.layout, y, sample_weight, base_margin, qid)
        sets = read_eval_sets(eval_set, source.schema, objective, targets)
        sets = {name: jax.tree.map(lambda x: moved(x, device), one) for name, one in sets.items()}
        for name in (name for name, one in sets.items() if has_lines and one.bins is not None):
            raise TypeError(f"A linear leaf needs the features' values, but {name}'s X is binned. Pass the table.")
        if params.early_stopping_rounds and not sets:
            raise ValueError("early_stopping_rounds needs an eval_set to watch")
        inputs = (
            device or devices.mesh,
            arrays_among(X, y, sample_weight),
            source.arrays,
            targets,
            sets,
            params,
            key,
            init_model,
        )
        report = check_traced(X, y, params)
        check_label_names(y, eval_set)
        if params.early_stopping_rounds:
            sets = in_watched_order(sets, eval_set, is_eager(inputs))
            report += check_watched(sets, source.table, targets)
        params = on_host(params)
        with limited_threads(params.nthread):
            key, chosen = key_data(params.seed, key), choose_backend(backend, inputs)
        if processes.several:
            processes.check_same(fingerprint(params._of_model(), key, init_model), "params, key and init_model")
    return Problem(params, key, source, targets, sets, init_model, capacity, optimizer, chosen, inputs, report)


def check_traced(X: Any, y: Any, params: Params) -> Report:
    is_traced_array = isinstance(y, Array) and is_traced(y)
    return check_traced_table(X, params) + (check_label_precision(y, "y") if is_traced_array else Report())
