"""What a model knows about the table that it was fitted on."""

import dataclasses

Level = str | int | float | bool


@dataclasses.dataclass(frozen=True)
class Schema:
    """Trees see a categorical column as codes: each value's position among the column's levels."""

    n_features: int
    missing: float | None = None  # the value that counts as missing, besides NaN
    names: tuple[str, ...] | None = None
    categorical: tuple[tuple[int, tuple[Level, ...]], ...] = ()  # each such column, ascending, and its levels
    arrays_hold_codes: bool = False  # whether a plain array gives categories as codes, not as values
    unseen_goes_left: bool = False  # XGBoost's rule for an unknown category; otherwise it is missing
    sparse_absent: str = "zero"  # or "missing"
