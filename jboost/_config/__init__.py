"""`Params`, which users edit, and the plan that is derived from it and compiled."""
