"""Sums and random draws that do not depend on the order of rows."""
