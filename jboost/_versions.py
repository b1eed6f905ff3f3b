"""The version, and `show_versions`."""

import importlib.metadata
import platform

import jax

from jboost._kernels.backend import describe_kernels

__version__ = "0.3.0"

NEEDED = ("jax", "jaxlib", "numpy", "narwhals", "safetensors")
OPTIONAL = ("cuda-bindings", "scikit-learn", "pandas", "polars", "xgboost", "xgboost-cpu", "lightgbm", "shap")


def show_versions() -> None:
    """Prints what a bug report needs: versions, devices, and which kernels each kind of device uses, and why.

    Examples:
        >>> jboost.show_versions()  # doctest: +ELLIPSIS
        jboost...
    """
    print(f"jboost {__version__}, with Python {platform.python_version()} on {platform.platform()}")
    installed = {package.name: package for package in importlib.metadata.distributions()}
    print(", ".join(f"{name} {installed[name].version}" for name in (*NEEDED, *OPTIONAL) if name in installed))
    kinds = {device.device_kind: device for device in jax.local_devices()}
    if not jax.config.jax_platforms:  # which could leave the CPU out
        kinds |= {"cpu": jax.local_devices(backend="cpu")[0]}
    for kind, device in kinds.items():
        print(f"{kind}: {describe_kernels(device)}")
