"""From what users pass to what the grower reads: arrays, cuts and bins."""
