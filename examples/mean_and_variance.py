"""Predicts a mean and a variance for each row, from a Gaussian loss of three lines.

The data is the Wisconsin breast cancer study (Wolberg, Street and Mangasarian). The task is to predict the area of a
sample's largest nuclei from its ten mean measurements. Larger nuclei vary more.
"""

import jax
import jax.numpy as jnp
import numpy as np
from scipy.stats import norm
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.model_selection import train_test_split

import jboost

table = load_breast_cancer().data
X, X_rest, y, y_rest = train_test_split(table[:, :10], table[:, 23] / 500, train_size=0.55, random_state=0)
X_valid, X_test, y_valid, y_test = train_test_split(X_rest, y_rest, train_size=0.4, random_state=0)


def gaussian(margin: jax.Array, label: jax.Array) -> jax.Array:
    mean, log_deviation = margin
    return log_deviation + 0.5 * ((label - mean) * jnp.exp(-log_deviation)) ** 2


# The curvature by the log deviation vanishes for a row that is fitted well, so it needs a floor.
objective = jboost.objectives.from_loss(gaussian, n_outputs=2, min_hessian=1.0)
params = jboost.Params(objective=objective, n_rounds=500, max_depth=2, learning_rate=0.05, early_stopping_rounds=30)
model = jboost.fit(params, X, y, eval_set=[(X_valid, y_valid)])
mean, log_deviation = np.asarray(jboost.predict(model, X_test)).T

plain = GradientBoostingRegressor(n_estimators=200, max_depth=2, learning_rate=0.05, random_state=0).fit(X, y)
one_deviation = np.sqrt(np.mean((plain.predict(X_valid) - y_valid) ** 2))

large = X_test[:, 0] > np.median(X_test[:, 0])
print(f"{'On held-out rows':36} log loss   RMSE   90% intervals hold: small nuclei  large nuclei")
for name, centre, deviation in (
    ("a variance for each row", mean, np.exp(log_deviation)),
    ("scikit-learn's trees, one variance", plain.predict(X_test), one_deviation),
):
    loss, rmse = -norm.logpdf(y_test, centre, deviation).mean(), np.sqrt(np.mean((centre - y_test) ** 2))
    inside = np.abs(y_test - centre) < norm.ppf(0.95) * deviation
    print(f"{name:36} {loss:8.2f} {rmse:6.3f} {inside[~large].mean():34.0%} {inside[large].mean():13.0%}")
