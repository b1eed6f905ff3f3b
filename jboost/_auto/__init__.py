"""`auto_fit`: bags of folds, generated columns, and a weighted portfolio of settings."""
