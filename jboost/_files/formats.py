"""Tells whose model a file holds, so that an error can name the function that reads it."""

import re

from jboost._files import binary, ubjson

_SIGNS = {
    "LightGBM": rb"tree\r?\n",
    "LightGBM's dump": rb'\{\s*"name"\s*:\s*"tree"',
    "CatBoost": rb'CBM1|\{\s*"(features_info|ctr_data|model_info|oblivious_trees)"',
    "pickle": rb"\x80[\x02-\x05]",
    "jboost": rb'\{\s*"format"\s*:\s*"jboost"',
    "XGBoost": rb'binf|\{\s*"learner"',
}
_ADVICE = {
    "LightGBM": "a model of LightGBM's. Read it with jboost.from_lightgbm.",
    "LightGBM's dump": "the output of LightGBM's dump_model. Read the file of save_model with jboost.from_lightgbm.",
    "CatBoost": "a model of CatBoost's, which jboost cannot read.",
    "pickle": "a pickle. If you trust it, open it with pickle or joblib.",
    "jboost": "a model of jboost's. Read it with jboost.load.",
    "XGBoost": "a model of XGBoost's. Read it with jboost.from_xgboost.",
}


def owner_of(data: bytes) -> str | None:
    """Tell from a file's first bytes which library wrote it. Return None if they do not say."""
    if binary.is_binary(data):  # it begins with a length, which may look like any other sign
        return "jboost"
    start = data[:4096].removeprefix(b"\xef\xbb\xbf").lstrip()
    owners = (owner for owner, sign in _SIGNS.items() if re.match(sign, start))
    return next(owners, "XGBoost" if ubjson.is_ubjson(data) else None)


def foreign(owner: str) -> ValueError:
    return ValueError(f"it looks like {_ADVICE[owner]}")


def refuse_foreign(data: bytes, *expected: str) -> None:
    if (owner := owner_of(data)) is not None and owner not in expected:
        raise foreign(owner)
