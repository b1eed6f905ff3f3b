"""Cross-validates a grid of 24 configurations as one compiled program, and plots the scores.

The data is the diabetes study of Efron, Hastie, Johnstone and Tibshirani.

Run: python examples/grid_search.py [picture.png]
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_diabetes
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import PredefinedSplit, cross_val_predict

import jboost

X, y = load_diabetes(return_X_y=True)
fold = np.random.default_rng(0).permutation(len(y)) % 5

depths, rates, shares = [1, 2, 4, 6], [0.03, 0.1, 0.3], [0.5, 1.0]
params = jboost.grid({"n_rounds": 200}, max_depth=depths, learning_rate=rates, subsample=shares)
result = jboost.cross_validate(params, X, y, fold)

shape = (len(depths), len(rates), len(shares))
curves = np.asarray(result.history["test"]["rmse"]).mean(axis=1).reshape(*shape, -1)
scores, rounds = np.reshape(result.best_score, shape), np.reshape(result.best_round, shape) + 1
best, default = np.unravel_index(scores.argmin(), shape), (-1, -1, -1)
errors = cross_val_predict(RidgeCV(), X, y, cv=PredefinedSplit(fold)) - y
ridge = np.mean([np.sqrt(np.mean(errors[fold == k] ** 2)) for k in range(5)])

print("Mean held-out RMSE over 5 folds:")
print(f"  {curves[default][99]:.1f} with the default parameters")
print(f"  {scores[default]:.1f} with the defaults, stopped after their best round, {rounds[default]}")
print(f"  {scores[best]:.1f} at depth {depths[best[0]]}, rate {rates[best[1]]}, subsample {shares[best[2]]}, ", end="")
print(f"{rounds[best]} rounds (optimistic: these folds chose it)")
print(f"  {ridge:.1f} for ridge regression")

figure, panels = plt.subplots(1, len(depths), figsize=(10, 3.2), sharey=True, layout="constrained")
for panel, depth, by_rate in zip(panels, depths, curves):
    for i, (rate, by_share) in enumerate(zip(rates, by_rate)):
        for share, style, curve in zip(shares, ("--", "-"), by_share):
            panel.plot(np.arange(1, 201), curve, style, color=f"C{i}", label=f"rate {rate}, subsample {share}")
    panel.axhline(ridge, color="grey", linestyle=":", label="ridge regression")
    panel.set(title=f"max_depth {depth}", xlabel="rounds", xscale="log")
    panel.spines[["top", "right"]].set_visible(False)
panels[0].set_ylabel("held-out RMSE")
figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center", frameon=False, fontsize=8)
if len(sys.argv) > 1:
    figure.savefig(sys.argv[1], dpi=130)
elif plt.get_backend().lower() != "agg":
    plt.show()
