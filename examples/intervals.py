"""Calibrated intervals from a gamma distribution for each row, against intervals of one width.

The data is simulated: journey times in seconds, which are longer and less certain in the rush hours.

Run: python examples/intervals.py [picture.png]
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

import jboost

rng = np.random.default_rng(0)


def journeys(rows: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    hour = np.sort(rng.uniform(0, 24, rows))
    rush = np.exp(-(((hour - 8) / 1.5) ** 2)) + np.exp(-(((hour - 17.5) / 2) ** 2))
    mean, shape = 900 + 1200 * rush, 60 / (1 + 9 * rush)
    return hour[:, None], rng.gamma(shape, mean / shape), rush > 0.5


(X, y, _), (X_valid, y_valid, _), (X_test, y_test, is_rush) = journeys(6000), journeys(2000), journeys(4000)
params = jboost.Params(n_rounds=500, max_depth=2, learning_rate=0.05, early_stopping_rounds=20)
gamma = jboost.objectives.distribution("gamma")
model = jboost.fit(params.replace(objective=gamma), X, y, eval_set=(X_valid, y_valid))
plain = jboost.fit(params, X, y, eval_set=(X_valid, y_valid))

shares = np.arange(1, 10) / 10
levels = np.array([(1 - shares) / 2, (1 + shares) / 2])
errors = y_valid - jboost.predict(plain, X_valid)
ends = {  # [rows, lower and upper, shares]
    "a gamma for each row": np.asarray(gamma.quantile(jboost.predict(model, X_test), levels)),
    "one width": np.add.outer(np.asarray(jboost.predict(plain, X_test)), np.quantile(errors, levels)),
}

figure, (by_hour, by_share) = plt.subplots(1, 2, figsize=(10, 3.6), width_ratios=[3, 2], layout="constrained")
by_hour.plot(X_test[:, 0], y_test, ".", color="grey", markersize=1.5)
by_share.plot([0, 1], [0, 1], color="grey", linewidth=0.8)
coverage = {}
for colour, (name, bounds) in zip(("C0", "C1"), ends.items()):
    inside = (bounds[:, 0] <= y_test[:, None]) & (y_test[:, None] <= bounds[:, 1])
    rush, calm = coverage[name] = inside[is_rush].mean(axis=0), inside[~is_rush].mean(axis=0)
    print(f"With {name}, 90% intervals hold {rush[-1]:.1%} in the rush hours and {calm[-1]:.1%} at other times")
    by_hour.plot(X_test[:, 0], bounds[:, :, -1], color=colour)
    by_share.plot(shares, rush, color=colour, label=f"{name}, rush hours")
    by_share.plot(shares, calm, "--", color=colour, label=f"{name}, other times")
by_hour.set(title="90% intervals", xlabel="hour", ylabel="seconds")
by_share.set(title="Calibration on new rows", xlabel="share promised", ylabel="share held")
by_share.legend(frameon=False, fontsize=8)
for panel in by_hour, by_share:
    panel.spines[["top", "right"]].set_visible(False)
if len(sys.argv) > 1:
    figure.savefig(sys.argv[1], dpi=130)
elif plt.get_backend().lower() != "agg":
    plt.show()
