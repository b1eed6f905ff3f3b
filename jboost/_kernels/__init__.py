"""The hot array operations, which take arrays, return arrays and hold no policy.

An operation is a function of a `Device` and arrays. It holds a *reference* in plain JAX, which specifies it and runs
wherever XLA does, and it launches the native kernels that stand in for the reference on a CPU or an NVIDIA GPU.
"""
