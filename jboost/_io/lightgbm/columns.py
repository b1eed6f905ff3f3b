"""What a file of LightGBM's says about the columns that its model was fitted on."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from jboost._base.columns import position_of
from jboost._columns.categories import Categories, OrderedCategories
from jboost._columns.library_rules import LibraryRules
from jboost._columns.schema import Schema
from jboost._common import limits
from jboost._common.document import Entry
from jboost._io.lightgbm.splits import Splits
from jboost._io.lightgbm.text import ModelText
from jboost._tables.names import lightgbm_name

MAX_DENSE_CODE = 2**12  # above it, a column lists only the codes that it had, which keeps bitsets small


class Column(NamedTuple):
    """The range or the codes that a column had in training. Both are empty if LightGBM could not use it."""

    bounds: tuple[float, ...] = ()  # of a numeric column: its least and greatest value
    codes: tuple[int, ...] = ()  # of a categorical one

    @classmethod
    def of(cls, info: str) -> "Column":
        try:
            if info.startswith("["):
                low, high = map(float, info.strip("[]").split(":"))
                return cls(bounds=(low, high))
            return cls(codes=() if info == "none" else tuple(sorted({max(int(code), 0) for code in info.split(":")})))
        except ValueError:
            raise Entry(info, "an entry of feature_infos").wrong("a range, a list of categories or none") from None

    def may_be_coded_from(self, categories: Sequence[Any]) -> bool:
        return all(0 <= x < len(categories) and x == int(x) for x in self.bounds + self.codes)

    def clip(self, value: float) -> float:
        """Return the nearest value in the column's range."""
        return min(max(value, self.bounds[0]), self.bounds[1]) if self.bounds else 0.0


def read_columns(
    file: ModelText, n_features: int, splits: list[Splits], category_columns: Sequence[int | str] | None
) -> tuple[Schema, list[Column]]:
    given = file.header.entry["feature_names"].distinct(file.header.words("feature_names", n_features))
    names = None if given == tuple(f"Column_{i}" for i in range(n_features)) else given
    columns = list(map(Column.of, file.header.words("feature_infos", n_features)))
    # The header describes only the last training table, and earlier trees may have been grown on others.
    declared = file.parameters.get("categorical_feature", "").split(",")
    codes = {i: {0, *column.codes} for i, column in enumerate(columns) if column.codes or str(i) in declared}
    numeric = {i for i, column in enumerate(columns) if column.bounds}
    for own in splits:
        numeric.update(own.feature[~own.is_categorical].tolist())
        for node, chosen in own.sets.items():
            codes.setdefault(int(own.feature[node]), {0}).update(chosen.tolist())
    for position in codes:
        columns[position] = Column(codes=tuple(sorted(codes[position])))
    if category_columns is None:
        coded = _find_category_columns(columns, file)
    else:
        spelled = (lightgbm_name(column) if isinstance(column, str) else column for column in category_columns)
        coded = sorted({position_of("category_columns", column, n_features, names) for column in spelled})
        if len(coded) != len(file.pandas_categories):
            raise ValueError(
                f"category_columns has {len(coded)} columns, but the file has {len(file.pandas_categories)}"
            )
    categories = {i: Entry(own, "pandas_categorical").categories() for i, own in zip(coded, file.pandas_categories)}
    ordinal = {position: categories.pop(position) for position in coded if position in numeric - codes.keys()}
    plain = {
        position: column.codes for position, column in enumerate(columns) if column.codes and position not in coded
    }
    holds_codes = bool(coded) or all(codes[-1] < MAX_DENSE_CODE for codes in plain.values())
    if holds_codes and sum(codes[-1] for codes in plain.values()) > limits.CATEGORIES:
        raise ValueError(f"its columns of codes span more than {limits.CATEGORIES:,} categories, which is the most")
    categories |= {position: tuple(range(codes[-1] + 1)) if holds_codes else codes for position, codes in plain.items()}
    rules = LibraryRules("lightgbm", arrays_hold_codes=holds_codes, frames_hold_codes=not file.was_pandas)
    return Schema(n_features, names).with_steps(rules, Categories(categories), OrderedCategories(ordinal)), columns


def _find_category_columns(columns: list[Column], file: ModelText) -> list[int]:
    """Find the columns that had the type category. The file lists their categories in order, but not their places."""
    lists, categorical = file.pandas_categories, [position for position, column in enumerate(columns) if column.codes]

    def is_likeliest(column: Column, own: list[Any]) -> bool:
        """Tell whether these categories fit the column, and no numeric column spans them better."""
        has_rival = column.codes[-1] < len(own) - 1 and Column(bounds=(0, len(own) - 1)) in columns
        return column.may_be_coded_from(own) and not has_rival

    if len(categorical) == len(lists) and all(is_likeliest(columns[i], own) for i, own in zip(categorical, lists)):
        return categorical

    def first_fits(positions: Sequence[int], lists: list[list[Any]]) -> list[int | None]:
        left = iter(positions)
        return [next((i for i in left if columns[i].may_be_coded_from(own)), None) for own in lists]

    earliest, latest = first_fits(range(len(columns)), lists), first_fits(range(len(columns))[::-1], lists[::-1])
    if None in earliest or earliest != latest[::-1]:
        raise ValueError(
            f"it does not say which {len(lists)} columns of the training frame had the type `category`. Name them in "
            "category_columns."
        )
    return [position for position in earliest if position is not None]
