"""Tunes a classifier with Optuna, whose pruner ends the trials that fall behind.

The data is the handwritten digits of Alpaydin and Kaynak. The task is to tell odd ones from even.
"""

import optuna
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from jboost.sklearn import JBoostClassifier

X, digit = load_digits(return_X_y=True)
X, X_valid, y, y_valid = train_test_split(X, digit % 2, random_state=0)


def held_out_loss(trial: optuna.Trial) -> float:
    def prune(round: int, scores: dict[str, dict[str, float]]) -> None:
        trial.report(scores["validation_0"]["logloss"], round)
        if trial.should_prune():
            raise optuna.TrialPruned

    classifier = JBoostClassifier(
        max_depth=trial.suggest_int("max_depth", 2, 8),
        n_estimators=trial.suggest_int("n_estimators", 50, 300),
        learning_rate=trial.suggest_float("learning_rate", 0.02, 0.5, log=True),
        callbacks=[prune],
    )
    return classifier.fit(X, y, eval_set=[(X_valid, y_valid)]).best_score


optuna.logging.set_verbosity(optuna.logging.WARNING)
pruner = optuna.pruners.MedianPruner(n_warmup_steps=20, interval_steps=10)
study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0), pruner=pruner)
study.optimize(held_out_loss, n_trials=20)

pruned = study.get_trials(states=[optuna.trial.TrialState.PRUNED])
default = JBoostClassifier().fit(X, y, eval_set=[(X_valid, y_valid)]).best_score
print(f"{len(pruned)} of {len(study.trials)} trials were pruned. The best has {study.best_params}.")
print(f"Held-out log loss: {study.best_value:.4f} (optimistic: these rows chose it), and {default:.4f} by default")
