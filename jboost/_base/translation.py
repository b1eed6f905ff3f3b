"""Translates LightGBM's and CatBoost's names.

A name that means the same in jboost is an alias. Any other is an error that says what to write instead.
"""

from jboost._base.catboost_names import CATBOOST
from jboost._base.foreign_names import NameKind
from jboost._base.lightgbm_names import LIGHTGBM

LIBRARIES = (LIGHTGBM, CATBOOST)


def aliases(kind: NameKind) -> dict[str, str]:
    """Map the other libraries' names to those of jboost's that mean the same."""
    return {name: own for names in LIBRARIES for name, own in names.aliases[kind].items()}


def translate(kind: NameKind, name: str) -> str:
    """Return jboost's name for another library's, or raise if it has no equivalent. Any other name stays as it is."""
    stem = name.partition(":")[0]  # CatBoost appends options, as in "Quantile:alpha=0.9"
    for names in LIBRARIES:
        if advice := names.advice[kind].get(stem):
            raise ValueError(f"The {kind} {name!r} is {names.library}'s. {advice}.")
        if own := names.aliases[kind].get(name):
            return own
    return name
