"""`fit`, which trains one model on the rows of Dask collections."""

import collections
import numbers
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from distributed import Client, Future
from jax import Array

from jboost._base.combinations import refuse_conflicts
from jboost._common.files import FilePath
from jboost._config.params import Params, as_params
from jboost._kernels.backend import BackendName
from jboost._model.model import Model, read_model
from jboost._train.checkpoints.checkpoint import Checkpoint
from jboost._train.evaluation import UNORDERED, EvalSet, by_name
from jboost.dask._launcher import train_on
from jboost.dask._partitions import Collection, check_aligned, check_collection, check_table, compute_together
from jboost.dask._training import FitArguments, pickled_job
from jboost.dask._workers import choose_workers

if TYPE_CHECKING:
    import optax


def fit(
    client: Client,
    params: Params | Mapping[str, Any],
    X: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    base_margin: Any = None,
    qid: Any = None,
    eval_set: Any = None,
    key: Array | None = None,
    init_model: Model | None = None,
    optimizer: "optax.GradientTransformation | None" = None,
    checkpoint: Checkpoint | FilePath | None = None,
    backend: BackendName = "auto",
    allow_unencrypted: bool = False,
) -> Model:
    """Fit gradient-boosted trees on the workers of a Dask cluster. No row passes through the client.

    Args:
        client: A `distributed.Client`. The workers that its cluster has now take part.
        params: A `Params`, or a dict of XGBoost parameters.
        X: A Dask data frame or array, `[rows, features]`.
        y: A Dask collection with the labels. Rows are matched by position, so its partitions may differ from X's.
        sample_weight: A Dask collection with a weight for each row.
        base_margin: A Dask collection with the margin that each row starts at, or one number.
        qid: A Dask collection with each row's query. A query may span partitions.
        eval_set: As for `jboost.fit`, but of Dask collections.
        key: As for `jboost.fit`.
        init_model: As for `jboost.fit`.
        optimizer: As for `jboost.fit`.
        checkpoint: As for `jboost.fit`. Its path must name the same file on every worker.
        backend: As for `jboost.fit`.
        allow_unencrypted: Whether to train on a cluster that uses TLS, although the training processes do not.

    Returns:
        The model that `jboost.fit` gives for all rows in one process, bit for bit.

    Examples:
        >>> import dask.array as da
        >>> from distributed import Client
        >>> X, y = da.arange(8.0, chunks=4).reshape(8, 1), da.repeat(da.array([0.0, 4.0]), 4)
        >>> with Client(n_workers=1, host="127.0.0.1", dashboard_address=None) as client:
        ...     jboost.dask.fit(client, {"n_rounds": 10, "max_depth": 1}, X, y)
        Model(reg:squarederror, 1 features, 10 rounds, 10 splits)
    """
    if not isinstance(client, Client):
        raise TypeError(f"The first argument must be a distributed.Client, but is a {type(client).__name__}")
    if client.asynchronous:
        raise TypeError("fit waits for its model, so it needs a Client that was made without asynchronous=True")
    params = as_params(params)
    params._check_single()
    refuse_conflicts(*params._features, "a table in parts")
    if not allow_unencrypted and any(address.startswith(("tls:", "wss:")) for address in client.nthreads()):
        raise ValueError(
            "The cluster uses TLS, but the training processes would send each other rows and pickles without "
            "encryption or authentication. If only trusted hosts can reach the workers, pass allow_unencrypted=True."
        )
    rows, training = _with_names(EvalSet(X, y, sample_weight, base_margin, qid), "")
    sets, groups = {} if type(eval_set) in UNORDERED else collections.OrderedDict(), [training]
    for name, given in by_name(eval_set).items():
        sets[name], group = _with_names(given, f"{name}'s ")
        groups.append(group)
    init_model = None if init_model is None else read_model(init_model)
    options = dict(key=key, init_model=init_model, optimizer=optimizer, checkpoint=checkpoint, backend=backend)
    job = pickled_job(FitArguments(params, rows, sets, options))
    return train_on(client, *_share_rows(client, groups, params.device), job)


def _with_names(rows: EvalSet, prefix: str) -> tuple[EvalSet, dict[str, Collection]]:
    """Replace the Dask collections of a set of rows by their names, and return also the collection of each name."""
    check_table(rows.X, f"{prefix}X")
    found: dict[str, Collection] = {}

    def named(value: Any, name: str) -> str:
        check_collection(value, name)
        found[name] = value
        return name

    fields = dict(vars(rows))
    for field, value in fields.items():
        if field == "y" and isinstance(value, Mapping):
            fields[field] = {key: named(x, f"{prefix}y[{key!r}]") for key, x in value.items()}
        elif field == "y" or not (value is None or (field == "base_margin" and isinstance(value, numbers.Real))):
            fields[field] = named(value, prefix + field)
    return EvalSet(**fields), found


def _share_rows(
    client: Client, groups: list[dict[str, Collection]], device: str | None
) -> tuple[dict[str, int | None], list[dict[str, list[Future]]]]:
    """Compute groups of aligned collections. Return the workers with their GPUs, and each one's share of the rows."""
    computed = compute_together(client, {name: x for group in groups for name, x in group.items()})
    for group in groups:
        check_aligned({name: computed[name] for name in group})
    gpus = choose_workers(client, device)
    addresses = computed["X"].workers_in_order(client, gpus)
    shares = zip(*(partitions.shares(client, len(addresses)) for partitions in computed.values()))
    return {address: gpus[address] for address in addresses}, [dict(zip(computed, share)) for share in shares]
