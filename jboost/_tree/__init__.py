"""Growing one tree for each of many models."""
