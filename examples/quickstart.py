"""Trains on the Wisconsin breast cancer data (Wolberg, Street and Mangasarian) and prints the held-out score."""

import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split

import jboost

X, X_test, y, y_test = train_test_split(*load_breast_cancer(return_X_y=True), random_state=0)

params = jboost.Params(objective="binary:logistic", n_rounds=200, max_depth=3, learning_rate=0.1)
model = jboost.fit(params, X, y)
probability = np.asarray(jboost.predict(model, X_test))

print(model)
for name, guess in (("jboost", probability), ("the base rate", np.full(len(y_test), y.mean()))):
    print(f"{name}: held-out accuracy {np.mean((guess > 0.5) == y_test):.3f}, log loss {log_loss(y_test, guess):.3f}")
