"""Trains trees and a small neural network together, in one `lax.scan`. Each learns what the other leaves over.

The data is the diabetes study of Efron, Hastie, Johnstone and Tibshirani.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from sklearn.datasets import load_diabetes
from sklearn.model_selection import KFold

import jboost

ROUNDS, WIDTH = 120, 16
X, y = load_diabetes(return_X_y=True)
X, y = np.float32(X[:440]), np.float32(y[:440])  # five folds of one size share one compilation


def network(layers: dict[str, jax.Array], X: jax.Array) -> jax.Array:
    return jnp.tanh(X @ layers["hidden"]) @ layers["out"]


@jax.jit
def train(X: jax.Array, y: jax.Array, X_test: jax.Array, tree_rate: float, network_rate: float) -> jax.Array:
    """Predictions for the test rows. A rate of 0 switches that part off."""
    X, X_test = ((table - X.mean(axis=0)[None]) / X.std(axis=0)[None] for table in (X, X_test))
    centre, unit = y.mean(), y.std()
    y, bins, adam = (y - centre) / unit, jboost.bin_features(X), optax.adamw(network_rate, weight_decay=1.0)

    def one_round(carry: tuple[Any, ...], _: None) -> tuple[tuple[Any, ...], None]:
        trees, layers, moments = carry
        trees, _ = jboost.step(trees, bins, y, base_margin=network(layers, X))

        def loss(layers: dict[str, jax.Array]) -> jax.Array:
            return optax.l2_loss(trees.margins + network(layers, X), y).mean()

        step, moments = adam.update(jax.grad(loss)(layers), moments, layers)
        return (trees, optax.apply_updates(layers, step), moments), None

    layers = {"hidden": 0.1 * jax.random.normal(jax.random.key(0), (X.shape[1], WIDTH)), "out": jnp.zeros(WIDTH)}
    params = jboost.Params(n_rounds=ROUNDS, max_depth=2, learning_rate=tree_rate, subsample=0.5)
    trees = jboost.init(params, bins, y, base_margin=network(layers, X))
    (trees, layers, _), _ = jax.lax.scan(one_round, (trees, layers, adam.init(layers)), length=ROUNDS)
    return centre + unit * jboost.predict(trees.model, X_test, base_margin=network(layers, X_test))


print("Held-out RMSE over 5 folds, and its standard error:")
for name, rates in (("trees alone", (0.04, 0.0)), ("the network alone", (0.0, 0.01)), ("together", (0.02, 0.01))):
    folds = KFold(5, shuffle=True, random_state=0).split(X)
    scores = [np.sqrt(np.mean((np.asarray(train(X[a], y[a], X[b], *rates)) - y[b]) ** 2)) for a, b in folds]
    print(f"  {np.mean(scores):.1f} ± {np.std(scores, ddof=1) / 5**0.5:.1f} for {name}")
