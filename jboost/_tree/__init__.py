"""Grows one tree for each of many models, and weighs its leaves."""
