"""`auto_fit`, which tries a portfolio of hyperparameters and generated columns on folds, and merges the best."""
