"""Carries the user's monotone and interaction constraints over to the columns that `auto_fit` generates."""

import collections
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from jboost._columns.encoder import Column, origins_of
from jboost._columns.schema import Schema
from jboost._config.params import Params
from jboost._tree.constraints import Constraints


class ColumnConstraints(NamedTuple):
    """The constraints on the user's columns, by position. A weighted sum of fits that obey them obeys them too."""

    schema: Schema
    directions: dict[int, int]
    groups: list[set[int]]  # of the columns that may interact. Without any, all may.

    @classmethod
    def of(cls, params: Params, schema: Schema) -> Self:
        members = Constraints.of(params, schema, schema.n_features).members
        groups = [] if members is None else [set(np.flatnonzero(row).tolist()) for row in members if row.any()]
        return cls(schema, params._monotone_columns(schema), groups)

    def allowed(self, columns: Sequence[Column]) -> tuple[Column, ...]:
        """Drop the generated columns by which a tree could break a constraint."""

        def is_safe(column: Column) -> bool:
            origins = origins_of(column, self.schema)
            may_interact = len(origins) == 1 or not self.groups or any(origins <= group for group in self.groups)
            return column in self.directions or (may_interact and origins.isdisjoint(self.directions))

        return tuple(filter(is_safe, columns))

    def for_trees(self, columns: Sequence[Column]) -> dict[str, Any]:
        """Return the constraints as parameters of a fit on these columns, which must be allowed ones."""
        directions = [self.directions.get(x, 0) if isinstance(x, int) else 0 for x in columns]
        return {
            "monotone_constraints": directions if any(directions) else None,
            "interaction_constraints": self._tree_groups(columns) if self.groups else None,
        }

    def for_table(self) -> dict[str, Any]:
        """Return the constraints that were given, as plain parameters of a fit on the user's table."""
        names: Sequence[Any] = self.schema.names or range(self.schema.n_features)
        given = {
            "monotone_constraints": {names[column]: sign for column, sign in self.directions.items()}
            if self.schema.names
            else [self.directions.get(column, 0) for column in range(max(self.directions, default=-1) + 1)],
            "interaction_constraints": [[names[column] for column in sorted(group)] for group in self.groups],
        }
        return {name: value for name, value in given.items() if value}

    def _tree_groups(self, columns: Sequence[Column]) -> list[list[int]]:
        origins = [origins_of(column, self.schema) for column in columns]
        groups = [[place for place, own in enumerate(origins) if own <= group] for group in self.groups]
        # A column that is in no group may still meet itself, as a category's mean and its count do.
        listed, by_source = set().union(*self.groups), collections.defaultdict(list)
        for place, own in enumerate(origins):
            if own.isdisjoint(listed):
                by_source[min(own)].append(place)
        return [*filter(None, groups), *(group for group in by_source.values() if len(group) > 1)]
