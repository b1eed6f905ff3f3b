"""An honest causal forest: each tree splits where a treatment's effect differs, and other rows estimate that effect.

The method is Wager and Athey's ("Estimation and inference of heterogeneous treatment effects using random forests",
2018). The data is a simulated trial, so the true effects are known.
"""

import jax
import jax.numpy as jnp
import numpy as np

import jboost

TREES, LEAST_IN_ARM = 200, 10
rng = np.random.default_rng(0)
X, X_test = rng.random((2, 4000, 6), np.float32)
treated = np.float32(rng.random(len(X)) < 0.5)


def true_effect(X: np.ndarray) -> np.ndarray:
    return np.prod(1 + 1 / (1 + np.exp(-20 * (X[:, :2] - 1 / 3))), axis=1)


y = 4 * X[:, 2] + 2 * np.sin(6 * X[:, 3]) + (treated - 0.5) * true_effect(X) + rng.normal(size=len(X))

# What the features predict, whatever the treatment, is only noise here.
plain = jboost.Params(n_rounds=200, max_depth=3, learning_rate=0.05)
residuals = y - jboost.cross_validate(plain, X, y).predictions
bins, values = jboost.bin_features(X, 32), jnp.stack([residuals, np.ones(len(y)), residuals * treated, treated], axis=1)


def effect(sums: jax.Array) -> jax.Array:
    """The treated rows' mean less the others', from sums of `values`."""
    total, rows, treated_total, treated_rows = sums
    return treated_total / treated_rows - (total - treated_total) / (rows - treated_rows)


def heterogeneity(left: jax.Array, right: jax.Array) -> jax.Array:
    smallest_arm = jnp.array([left[3], left[1] - left[3], right[3], right[1] - right[3]]).min()
    gain = left[1] * right[1] / (left[1] + right[1]) * (effect(left) - effect(right)) ** 2
    return jnp.where(smallest_arm >= LEAST_IN_ARM, gain, 0)


def honest_tree(key: jax.Array) -> jax.Array:
    """For each test row, the means of `values` in its leaf, over rows that did not choose the splits."""
    draw = jax.random.uniform(key, (len(y), 1))
    choosing, estimating = values * (draw < 0.25), values * (draw > 0.75)
    tree, leaf = jboost.trees.grow(
        {"max_depth": 5}, bins, choosing[:, 0], choosing[:, 1], score=heterogeneity, channels=choosing[:, 2:]
    )
    sums = jax.ops.segment_sum(estimating, leaf, len(tree.value))[jboost.trees.apply(tree, X_test)]
    return sums / jnp.maximum(sums[:, 1:2], 1)


means = jax.jit(jax.vmap(honest_tree))(jax.random.split(jax.random.key(0), TREES)).mean(axis=0)
arms = [jboost.predict(jboost.fit(plain, X, y, sample_weight=arm), X_test) for arm in (treated, 1 - treated)]
estimates = {
    "the causal forest": effect(means.T),
    "a boosted model for each arm": arms[0] - arms[1],
    "one effect for all": effect(values.sum(axis=0)),
}
errors = {name: np.sqrt(np.mean((found - true_effect(X_test)) ** 2)) for name, found in estimates.items()}
print("RMSE of the effect on new rows:", *(f"  {error:.2f} for {name}" for name, error in errors.items()), sep="\n")
