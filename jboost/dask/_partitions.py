"""Computes Dask collections on a cluster, and divides their rows among its workers. The client sees only counts."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.dataframe.dispatch import concat
from dask.highlevelgraph import HighLevelGraph
from distributed import Client, Future

Collection = da.Array | dd.DataFrame | dd.Series


class Summary(NamedTuple):
    """The length of a run of rows, and two checksums of its index. Both are 0 for an array."""

    rows: int
    labels: int = 0  # the sum of the labels' hashes, which ignores their order
    order: int = 0  # the sum of each hash times its position

    def followed_by(self, other: "Summary") -> "Summary":
        order = self.order + other.order + self.rows * other.labels
        return Summary(self.rows + other.rows, (self.labels + other.labels) % 2**64, order % 2**64)


@dataclasses.dataclass(frozen=True)
class Partitions:
    """The computed partitions of one collection, which lie on the workers."""

    futures: list[Future]
    summaries: list[Summary]

    @property
    def total(self) -> Summary:
        return functools.reduce(Summary.followed_by, self.summaries)

    def shares(self, client: Client, count: int) -> list[list[Future]]:
        """Divide the rows into consecutive runs of equal length, since the trainer pads each to the longest.

        The runs depend only on the number of rows, so collections that are partitioned differently stay aligned.
        """
        edges = np.cumsum([0, *(summary.rows for summary in self.summaries)]).tolist()
        # pandas may give an empty partition other types, so even a share of no rows is cut from a full one.
        filled = [(part, first, end) for part, first, end in zip(self.futures, edges, edges[1:]) if first < end]

        def share(start: int, stop: int) -> list[Future]:
            if start == stop:
                return [client.submit(_rows, filled[0][0], 0, 0)]
            return [
                part if start <= first and end <= stop else client.submit(_rows, part, start - first, stop - first)
                for part, first, end in filled
                if first < stop and start < end
            ]

        return [share(edges[-1] * nth // count, edges[-1] * (nth + 1) // count) for nth in range(count)]

    def workers_in_order(self, client: Client, addresses: Iterable[str]) -> list[str]:
        """Sort workers by the place of the partitions that they hold, so that rows which lie in order need not move."""
        holders = client.who_has(self.futures)
        places: dict[str, list[int]] = {}
        for place, part in enumerate(self.futures):
            for address in holders[part.key]:
                places.setdefault(address, []).append(place)
        return sorted(addresses, key=lambda address: float(np.median(places.get(address, len(self.futures)))))


def check_collection(value: Any, name: str) -> None:
    if not isinstance(value, Collection):
        raise TypeError(
            f"{name} must be a Dask array, data frame or series, but is a {type(value).__name__}. Convert it with "
            "dask.array.from_array or dask.dataframe.from_pandas."
        )
    if value.ndim == 0:
        raise ValueError(f"{name} must have rows, but is a Dask array of one number")


def check_table(X: Any, name: str) -> None:
    check_collection(X, name)
    if X.ndim != 2:
        raise ValueError(f"{name} must have two axes, for rows and features, but has {X.ndim}")


def compute_together(client: Client, collections: Mapping[str, Collection]) -> dict[str, Partitions]:
    """Compute collections as one graph, and leave the results on the workers.

    Dask's optimizer would give `frame[columns]` and `frame[label]` each its own copy of the steps that made `frame`.
    After a shuffle or a random sample, their rows might then differ. So the graph is not optimized.
    """
    delayed = [np.ravel(_by_rows(x).to_delayed(optimize_graph=False)) for x in collections.values()]
    graph = HighLevelGraph.merge(*(parts[0].dask for parts in delayed))
    futures = client.get(graph, [[part.key for part in parts] for parts in delayed], sync=False)
    summaries = client.gather([client.map(_summarize, parts) for parts in futures])
    return dict(zip(collections, map(Partitions, futures, summaries)))


def check_aligned(computed: Mapping[str, Partitions]) -> None:
    """Raise unless some collections have the same number of rows, and their indexes agree on the rows' order."""
    totals = {name: partitions.total for name, partitions in computed.items()}
    for (first, reference), (name, own) in itertools.combinations(totals.items(), 2):
        if own.rows != reference.rows:
            raise ValueError(f"{name} has {own.rows} rows, but {first} has {reference.rows}")
        if own.labels == reference.labels and own.order != reference.order:
            raise ValueError(
                f"{name} has the index of {first} in another order, but rows go by position. Take both from one "
                "frame, or pass a Dask array if the positions are right."
            )
    if not any(total.rows for total in totals.values()):
        raise ValueError(f"{next(iter(totals))} must have at least one row, but has none")


def joined(parts: list[Any]) -> Any:
    """Join partitions as `compute` does, which unites the categories of a column."""
    if len(parts) == 1:
        return parts[0]
    if hasattr(parts[0], "iloc"):
        return concat(parts, uniform=True)
    return da.core.concatenate_lookup.dispatch(type(parts[0]))(parts, axis=0)


def _by_rows(collection: Collection) -> Collection:
    if isinstance(collection, da.Array):
        return collection.rechunk(dict.fromkeys(range(1, collection.ndim), -1))
    return collection


def _summarize(part: Any) -> Summary:
    if not isinstance(part, pd.DataFrame | pd.Series):
        return Summary(part.shape[0])
    hashes = pd.util.hash_pandas_object(part.index).to_numpy()
    return Summary(len(part), int(hashes.sum()), int(hashes @ np.arange(len(part), dtype=np.uint64)))


def _rows(part: Any, start: int, stop: int) -> Any:
    return getattr(part, "iloc", part)[max(start, 0) : stop]
