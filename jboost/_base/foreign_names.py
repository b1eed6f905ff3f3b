"""`ForeignNames`, the form in which another library's names are listed."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

NameKind = Literal["parameter", "objective", "metric"]
NOTHING_LIKE_IT = "jboost has nothing like it, so leave it out"


class ForeignNames(NamedTuple):
    """The names that another library gives to its parameters, objectives and metrics."""

    library: str
    aliases: Mapping[NameKind, Mapping[str, str]]  # jboost's name for each that means the same
    advice: Mapping[NameKind, Mapping[str, str]]  # what to write in the place of each other


def by_name(groups: Mapping[str, str]) -> dict[str, str]:
    """Expand a table whose keys each list several names, with spaces between them."""
    return {name: meaning for names, meaning in groups.items() for name in names.split()}
