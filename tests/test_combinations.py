"""Drawn combinations of columns and kinds of tree give one model through every entry point."""

import pickle

import jax
import numpy as np
import pandas as pd
import pytest

import jboost
from jboost.sklearn import JBoostRegressor

ROWS = 200
START = pd.Timestamp("2024-01-01")
# Each makes a column whose order, or whose identity, is that of some whole numbers.
COLUMNS = {
    "float": lambda x: x / 7,
    "nullable": lambda x: pd.array(np.where(x == 3, None, x), "Int64"),
    "large ids": lambda x: pd.array([2**61 + i if i != 5 else None for i in x.tolist()], "Int64"),
    "Unix times": lambda x: 1.7e9 + x,
    "subnormal": lambda x: np.float32(x * 1e-43),
    "dates": lambda x: START + pd.to_timedelta(x, "D"),
    "zoned dates": lambda x: (START + pd.to_timedelta(x, "h")).tz_localize("+05:30"),
    "ISO text": lambda x: (START + pd.to_timedelta(x, "D")).strftime("%Y-%m-%d"),
    "durations": lambda x: pd.to_timedelta(x, "s"),
    "text": lambda x: np.array([f"town {i % 9}" if i else None for i in x]),
    "category": lambda x: pd.Categorical(x % 6 * 1000),
    "ordered": lambda x: pd.Categorical.from_codes(x // 5, ["low", "middle", "high", "top"], ordered=True),
    "boolean": lambda x: x > 9,
}
KINDS = {
    "plain": {},
    "sampled": dict(subsample=0.7, colsample_bynode=0.7),
    "leaf-wise": dict(grow_policy="lossguide", max_leaves=6),
    "symmetric": dict(grow_policy="symmetric"),
    "linear": dict(linear_tree=True),
    "vector": dict(multi_strategy="multi_output_tree"),
    "DART": dict(rate_drop=0.3),
    "statistics": dict(categorical_encoding="target"),
    "monotone": dict(monotone_constraints={"ordered": 1}),
}


def drawn(seed):
    """Every kind of tree and of column comes within a few seeds."""
    rng, kind = np.random.default_rng(seed), list(KINDS)[seed % len(KINDS)]
    needed = {"monotone": ["ordered"], "statistics": ["text"]}.get(kind, [])
    names = list(dict.fromkeys([*needed, list(COLUMNS)[seed % len(COLUMNS)], *rng.choice(list(COLUMNS), 3).tolist()]))
    numbers = rng.integers(20, size=(len(names), 2 * ROWS))
    frame = pd.DataFrame({name: COLUMNS[name](own) for name, own in zip(names, numbers)})
    y = numbers.sum(axis=0) / 10 + (numbers[0] % 3 == 0) + rng.normal(0, 0.2, 2 * ROWS)
    y = np.c_[y, -y / 2] if kind == "vector" else y
    return kind, dict(n_rounds=6, max_depth=3) | KINDS[kind], frame[:ROWS], y[:ROWS], frame[ROWS:]


@pytest.mark.parametrize("seed", range(18))
def test_all_entry_points_agree(seed, tmp_path):
    kind, params, X, y, X_new = drawn(seed)
    model = jboost.fit(params, X, y)
    expected = np.asarray(jboost.predict(model, X_new))
    assert np.std(np.asarray(jboost.predict(model, X)) - y) < 0.9 * np.std(y)

    estimator, loaded = JBoostRegressor(**params).fit(X, y), JBoostRegressor()
    estimator.save_model(tmp_path / "model.json")
    loaded.load_model(tmp_path / "model.json")
    for same in estimator, loaded, pickle.loads(pickle.dumps(model)):
        np.testing.assert_array_equal(jboost.predict(same, X_new[X_new.columns[::-1]]), expected)
    np.testing.assert_array_equal(loaded.predict(X_new[:9].to_dict("records")), expected[:9])
    np.testing.assert_array_equal(jax.jit(jboost.predict)(model, jboost.encode(X_new, like=model)), expected)

    explanation = jboost.explain(loaded, X_new[:20], background=X[:3] if kind == "statistics" else None)
    np.testing.assert_allclose(explanation.values.sum(axis=1) + explanation.base_values, expected[:20], atol=1e-4)

    if kind not in ("statistics", "DART"):
        half = params | {"n_rounds": 3}
        jboost.save(jboost.fit(half, X, y), tmp_path / "half.json")
        continued = jboost.fit(half, X, y, init_model=jboost.load(tmp_path / "half.json"))
        np.testing.assert_array_equal(jboost.predict(continued, X_new), expected)
    if kind in ("plain", "leaf-wise", "vector"):
        np.testing.assert_allclose(jboost.predict(jboost.refit(model, X, y, params=params), X_new), expected, atol=1e-4)
