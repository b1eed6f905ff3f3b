"""The one way to run rounds of boosting, which `fit`, `step`, `cross_validate` and `auto_fit` all call.

`start.py` makes the state before the first round, `run.py` runs the rounds, and `round.py` is one of them.
"""
