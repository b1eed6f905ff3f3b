"""The machinery behind `Params`, objectives and metrics: declared fields, aliases, pickles and the cache on disk."""
