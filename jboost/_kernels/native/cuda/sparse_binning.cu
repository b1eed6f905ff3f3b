// Turns the entries of a sparse table into cells of a histogram.
#include "../sparse_binning.h"
#include "block.cuh"

KERNEL(256) assign_cells(const AssignCells call) {
  for (i64 entry = i64(blockIdx.x) * blockDim.x + threadIdx.x; entry < call.entries; entry += i64(gridDim.x) * blockDim.x)
    call.assign(entry);
}
