"""What the tests of SHAP values share."""

import jax
import numpy as np


def assert_close(found, expected, tolerance=2e-6):
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * np.abs(expected).max(), equal_nan=False)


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
