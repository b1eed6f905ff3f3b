"""Flips a tenth of the labels, and finds them from the gradient of a validation loss by each row's weight.

A row whose weight raises the loss on trusted rows is suspect. The data is the Wisconsin breast cancer study
(Wolberg, Street and Mangasarian).
"""

import jax
import numpy as np
import optax
from sklearn.datasets import load_breast_cancer
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import train_test_split

import jboost

X, X_rest, y, y_rest = train_test_split(*load_breast_cancer(return_X_y=True), train_size=340, random_state=0)
X_trusted, X_test, y_trusted, y_test = train_test_split(X_rest, y_rest, train_size=0.5, random_state=0)
flipped = np.random.default_rng(0).permutation(len(y)) < len(y) // 10
y_noisy = np.where(flipped, 1 - y, y)
params = jboost.Params(objective="binary:logistic", n_rounds=60, max_depth=3, learning_rate=0.1, colsample_bynode=0.3)


def trusted_loss(weights: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
    model = jboost.fit(params, jboost.bin_features(X), y_noisy, sample_weight=weights)
    margins = jboost.predict(model, np.concatenate([X_trusted, X_test, X]), output="margin")
    trusted, test, own = jax.numpy.split(margins, [len(X_trusted), len(X_rest)])
    own_losses = optax.sigmoid_binary_cross_entropy(own, y_noisy)
    return optax.sigmoid_binary_cross_entropy(trusted, y_trusted).mean(), (jax.nn.sigmoid(test), own_losses)


gradients_at = jax.jit(jax.grad(trusted_loss, has_aux=True))


def test_loss_without(rows: np.ndarray) -> float:
    return log_loss(y_test, gradients_at(np.float32(~rows))[1][0])


gradients, (on_test, own_losses) = jax.device_get(gradients_at(np.ones(len(y), np.float32)))
print(f"{flipped.sum()} of {len(y)} labels are flipped. Each method drops its {flipped.sum()} likeliest suspects.")
print(f"{'suspects by':24} flipped    AUC  test log loss")
print(f"{'nothing':24} {'':14} {log_loss(y_test, on_test):14.3f}")
for name, suspicion in (("gradient by weight", gradients), ("training loss", own_losses), ("the truth", flipped * 1.0)):
    suspects = suspicion >= np.sort(suspicion)[-flipped.sum()]
    found, auc = (suspects & flipped).sum(), roc_auc_score(flipped, suspicion)
    print(f"{name:24} {found:7} {auc:6.3f} {test_loss_without(suspects):14.3f}")
print("The gradient needs trusted rows, and the training loss does not.")
