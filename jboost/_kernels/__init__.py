"""The seam: the hot array operations. Arrays in, arrays out, and no policy.

Each operation is a function of a `Device` and arrays. Its file holds the reference in plain JAX, which is its
specification, and the launch of the native kernels that stand in for it.
"""
