"""The likelihoods of survival times, which objectives and metrics share."""
