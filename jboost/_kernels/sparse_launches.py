"""How the kernels of `native/cuda/sparse.cu` are launched."""

from jboost._kernels.calls import Gpu, Launch
from jboost._kernels.launches import ceil_div, prepare_histograms


def assign_cells(gpu: Gpu, room: int) -> list[Launch]:
    return [Launch("sparse.assign_cells", (min(ceil_div(room, 256), 32 * gpu.processors),), 256)]


def histogram(gpu: Gpu, features: int, n_cells: int, models: int, batch: int) -> list[Launch]:
    feature_blocks = min(ceil_div(features, 256), ceil_div(32 * gpu.processors, models * batch))
    return [
        prepare_histograms(gpu, n_cells, models, batch),
        Launch("sparse.add_entries", (4 * gpu.processors,), 512),
        Launch("sparse.add_absent", (feature_blocks, batch, models), 256),
    ]
