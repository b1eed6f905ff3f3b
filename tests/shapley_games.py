"""What the tests of SHAP values share."""

import itertools
import math

import jax
import numpy as np
import pandas as pd

import jboost


def assert_close(found, expected, tolerance=2e-6):
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * np.abs(expected).max(), equal_nan=False)


def shapley_by_enumeration(model, rows, background, **options):
    """What `shap_values` must give for two frames, from the margins of all blends of their columns."""
    names, shape = list(rows), (len(rows), len(background))
    ours = rows.iloc[np.arange(shape[0]).repeat(shape[1])].reset_index(drop=True)
    theirs = pd.concat([background] * shape[0], ignore_index=True)
    coalitions = [frozenset(x) for size in range(len(names) + 1) for x in itertools.combinations(names, size)]
    blends = pd.concat([theirs.assign(**{name: ours[name] for name in known}) for known in coalitions])
    margins = np.asarray(jboost.predict(model, blends, output="margin", **options), float)
    worth = dict(zip(coalitions, margins.reshape(-1, *shape, *margins.shape[1:]).mean(axis=2)))

    def value(name):
        others = (known for known in coalitions if name not in known)
        return sum((worth[x | {name}] - worth[x]) / math.comb(len(names) - 1, len(x)) for x in others) / len(names)

    return np.stack([*map(value, names), worth[frozenset()]], axis=-1)


def leaf_games(model, X):
    """For each leaf: its output, its value, and by feature the cover's share and whether each row follows the path."""
    routes, cover, values = jax.device_get((model._forest.routes, model._forest.cover, model.leaf_values))
    for tree in np.ndindex(values.shape[:3]):
        todo = [(0, np.ones(X.shape[1]), np.ones(X.shape, bool))]
        while todo:
            node, shares, follows = todo.pop()
            left, feature, threshold, missing_left, categorical, bits = (x[tree][node] for x in routes)
            if left < 0:
                yield tree[1], values[tree][node], shares, follows
                continue
            x, categories = X[:, feature], np.flatnonzero(np.unpackbits(bits.view(np.uint8), bitorder="little"))
            right = np.where(np.isnan(x), ~missing_left, np.isin(x, categories) if categorical else x >= threshold)
            for side in (0, 1):
                todo.append((left + side, shares.copy(), follows.copy()))
                todo[-1][1][feature] *= cover[tree][left + side] / cover[tree][left : left + 2].sum(dtype=float)
                todo[-1][2][:, feature] &= right == side
