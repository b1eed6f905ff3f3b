"""Boosting by hand from `jboost.trees.grow`, with the predictions of `fit`. The data is Friedman's first test."""

import jax
from sklearn.datasets import make_friedman1

import jboost


@jax.jit
def boost(params: jboost.Params, bins: jboost.Bins, y: jax.Array) -> jboost.Model:
    def one_round(sums: jax.Array, _: None) -> tuple[jax.Array, jboost.trees.Tree]:
        tree, leaf = jboost.trees.grow(params, bins, grad=params.base_score + sums - y, hess=1)
        return sums + tree.value[leaf], tree

    _, trees = jax.lax.scan(one_round, 0 * y, length=params.n_rounds)
    return jboost.Model.from_trees(trees, bins, objective="reg:squarederror", intercept=params.base_score)


X, y = make_friedman1(10_000, noise=1, random_state=0)
params, bins = jboost.Params(base_score=y.mean()), jboost.bin_features(X)
by_hand, by_fit = (jboost.predict(fit(params, bins, y), X) for fit in (boost, jboost.fit))
print(f"RMSE {(by_hand - y).std():.3f} by hand, and {(by_fit - y).std():.3f} by fit")
