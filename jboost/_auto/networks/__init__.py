"""The member of `auto_fit` that is no forest: small networks, which are smooth where trees are not."""
