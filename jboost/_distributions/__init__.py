"""The mathematics of the distributions that `objectives.distribution` fits, for objectives and metrics alike."""
