"""Fits 32 models to bootstrap samples with one `vmap` over keys, and draws their spread as error bars.

The data is the diabetes study of Efron, Hastie, Johnstone and Tibshirani.

Run: python examples/bagging.py [picture.png]
"""

import sys

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_diabetes
from sklearn.model_selection import train_test_split

import jboost

X, X_test, y, y_test = train_test_split(*load_diabetes(return_X_y=True), random_state=0)
params = jboost.Params(n_rounds=80, max_depth=3, learning_rate=0.05, colsample_bynode=0.5)


@jax.jit
def predict_all(keys: jax.Array, resampled: jax.Array) -> jax.Array:
    bins = jboost.bin_features(X)  # once, for all members

    def member(key: jax.Array, resampled: jax.Array) -> jax.Array:
        for_rows, for_trees = jax.random.split(key)
        counts = jnp.zeros(len(y)).at[jax.random.randint(for_rows, y.shape, 0, len(y))].add(1.0)
        model = jboost.fit(params, bins, y, sample_weight=jnp.where(resampled, counts, 1.0), key=for_trees)
        return jboost.predict(model, X_test)

    return jax.vmap(member)(keys, resampled)


# The first member is the baseline: one model on all rows.
predictions = np.asarray(predict_all(jax.random.split(jax.random.key(0), 33), np.arange(33) > 0))
single, members = predictions[0], predictions[1:]
mean, spread = members.mean(axis=0), members.std(axis=0, ddof=1)

print("Held-out RMSE:")
for name, guess in (("one model on all rows", single), ("the members, each alone", members), ("their mean", mean)):
    print(f"  {np.sqrt(np.mean((guess - y_test) ** 2)):.1f} for {name}")
covered = np.mean(np.abs(y_test - mean) < 2 * spread)
print(f"Two standard deviations of the members are {2 * spread.mean():.1f} on average, and reach {covered:.0%} of the")
print("labels: the bars show how unsure the model is, not how noisy the labels are.")

order = np.argsort(mean)
figure, chart = plt.subplots(figsize=(8, 3.6), layout="constrained")
chart.errorbar(range(len(order)), mean[order], 2 * spread[order], fmt=".", elinewidth=1, label="mean ± 2 deviations")
chart.plot(y_test[order], ".", color="grey", markersize=4, label="observed")
chart.set(xlabel="held-out patients, by prediction", ylabel="disease progression")
chart.spines[["top", "right"]].set_visible(False)
chart.legend(frameon=False, loc="upper left")
if len(sys.argv) > 1:
    figure.savefig(sys.argv[1], dpi=130)
elif plt.get_backend().lower() != "agg":
    plt.show()
