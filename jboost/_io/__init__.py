"""Models in files: jboost's own, and XGBoost's."""
