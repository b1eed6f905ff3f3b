"""Tunes three hyperparameters with Adam, on the gradient of a cross-validated loss, and compares random search.

The data is the diabetes study of Efron, Hastie, Johnstone and Tibshirani.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from sklearn.datasets import load_diabetes

import jboost

STEPS = 25
X, y = load_diabetes(return_X_y=True)
rng = np.random.default_rng(0)
group = rng.permutation(len(y)) % 4
is_test = group == 3  # these rows choose nothing
NAMES, START = ("learning_rate", "reg_lambda", "reg_alpha"), np.log(np.float32([0.3, 1, 1]))


def losses(logs: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The RMSE over three folds, and that of the folds' mean prediction on the test rows."""
    params = jboost.Params(n_rounds=50, max_depth=3, **dict(zip(NAMES, jnp.exp(logs))))
    bins = jboost.bin_features(X[~is_test])

    def one_fold(trains: jax.Array) -> jax.Array:
        return jboost.predict(jboost.fit(params, bins, y[~is_test], sample_weight=trains[~is_test]), X)

    held_out = np.float32(group[None] == np.arange(3)[:, None])
    predictions = jax.vmap(one_fold)(1 - held_out)
    out_of_fold = (predictions * held_out).sum(axis=0)
    return rmse(out_of_fold[~is_test], y[~is_test]), rmse(predictions.mean(axis=0)[is_test], y[is_test])


def rmse(predictions: jax.Array, labels: np.ndarray) -> jax.Array:
    return jnp.sqrt(jnp.mean((predictions - labels) ** 2))


with_gradients = jax.jit(jax.value_and_grad(losses, has_aux=True))

adam, logs, descent = optax.adam(0.3), START, []
state, update = adam.init(logs), jax.jit(adam.update)
for _ in range(STEPS):
    scores, gradients = with_gradients(logs)
    descent.append((scores, logs))
    step, state = update(gradients, state)
    logs = optax.apply_updates(logs, step)

guesses = np.float32(rng.uniform(np.log([0.01, 0.1, 0.1]), np.log([1, 1000, 1000]), (STEPS, 3)))
search = [(with_gradients(guess)[0], guess) for guess in guesses]

print(f"{'':28} folds   test  ", *NAMES)
for name, tried in (("the start", descent[:1]), (f"{STEPS} steps of Adam", descent), (f"{STEPS} random tries", search)):
    (on_folds, on_test), best = min(tried, key=lambda one: one[0][0])
    print(f"RMSE after {name:17} {on_folds:5.1f}  {on_test:5.1f}  ", *(f"{x:11.3g}" for x in np.exp(best)))
