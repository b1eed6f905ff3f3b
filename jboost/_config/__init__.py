"""`Params`, which users edit, and the static plan and the arrays that compiled code takes in its place."""
