// A thread takes a row. Grid: row blocks x trees, or x outputs of all models.
#include "../walking.h"
#include "block.cuh"

KERNEL(256) find_leaves(const FindLeaves call) {
  const i64 row = i64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (row >= call.matrix.rows) return;
  with_reader(call.matrix, [&](auto read) {
    for (i64 tree = blockIdx.y; tree < call.trees; tree += gridDim.y)
      call.store(tree, row, call.forest.from(tree).leaf(read, row));
  });
}

template <class Reader>
INLINE void sum_row(const SumLeaves& call, const Reader& read, i64 row) {
  for (i64 lane = blockIdx.y; lane < call.models * call.outputs; lane += gridDim.y) {
    const i64 model = lane / call.outputs, output = lane % call.outputs;
    float sum = 0;
    for (int nth = 0, trees = call.trees_used(model); nth < trees; nth++) {
      const i64 tree = call.tree(model, output, nth);
      sum += call.values[tree * call.forest.nodes + call.forest.from(tree).leaf(read, row)];
    }
    call.sums[lane * call.matrix.rows + row] = sum;
  }
}

KERNEL(256) sum_leaves(const SumLeaves call) {
  const i64 row = i64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (row < call.matrix.rows) with_reader(call.matrix, [&](auto read) { sum_row(call, read, row); });
}

// For rows of floats that fit in shared memory, where they lie as [feature][thread] and never share a bank.
KERNEL(256) sum_leaves_staged(const SumLeaves call) {
  DYNAMIC_SHARED(float, staged);
  const i64 row = i64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (row >= call.matrix.rows) return;
  float* own = staged + threadIdx.x;
  for (int f = 0; f < call.matrix.row_stride; f++) own[f * blockDim.x] = DenseReader<float>{call.matrix}(row, f);
  sum_row(call, [own](i64, int feature) { return own[feature * blockDim.x]; }, row);
}
