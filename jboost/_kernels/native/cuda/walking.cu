// Sends rows down trees. Grid: row blocks x trees, or x outputs of all models.
#include "../walking.h"
#include "block.cuh"

// Says whether the row is real. Padding gets the first node of each tree.
INLINE bool is_real(const FindLeaves& call, i64 row) {
  if (row < call.matrix.rows()) return true;
  for (i64 tree = blockIdx.y; row < call.rows && tree < call.trees; tree += gridDim.y) call.store(tree, row, 0);
  return false;
}

INLINE void clear_sums(const SumLeaves& call, i64 row) {
  for (i64 lane = blockIdx.y; row < call.rows && lane < call.models * call.outputs; lane += gridDim.y) call.sums[lane * call.rows + row] = 0;
}

KERNEL(256) find_leaves(const FindLeaves call) {
  const i64 row = i64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (!is_real(call, row)) return;
  with_reader(call.matrix, [&](auto read) {
    for (i64 tree = blockIdx.y; tree < call.trees; tree += gridDim.y)
      call.store(tree, row, call.forest.from(tree).leaf(read, row));
  });
}

// Finds leaves for a single tile of bytes. A row is read at once, and lies in shared memory as [word][thread].
KERNEL(256) find_leaves_staged(const FindLeaves call) {
  __shared__ u32 staged[kTile / 4][256];
  const i64 row = i64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (!is_real(call, row)) return;
  const Words* halves = static_cast<const Words*>(call.matrix.data) + 2 * row;
  const Words first = read_once(halves), second = read_once(halves + 1);
  for (int k = 0; k < 4; k++) staged[k][threadIdx.x] = first.at[k], staged[4 + k][threadIdx.x] = second.at[k];
  const auto read = [&](i64, u32 feature) { return reinterpret_cast<const u8*>(&staged[feature / 4][threadIdx.x])[feature % 4]; };
  for (i64 tree = blockIdx.y; tree < call.trees; tree += gridDim.y) call.store(tree, row, call.forest.from(tree).leaf(read, row));
}

// A block takes 32 rows, and a warp a tree, so that rows too wide to stage are still read from the cache.
KERNEL(1024) sum_leaves(const SumLeaves call) {
  __shared__ float values[32][32];
  const i64 rows = call.matrix.rows(), first_row = i64(blockIdx.x) * 32, row = lesser(first_row + lane_id(), rows - 1);
  if (warp_id() == 0 && first_row + lane_id() >= rows) clear_sums(call, first_row + lane_id());
  if (first_row >= rows) return;
  const int warps = blockDim.x / 32;
  for (i64 lane = blockIdx.y; lane < call.models * call.outputs; lane += gridDim.y) {
    const i64 model = lane / call.outputs, output = lane % call.outputs;
    float sum = 0;
    for (int first = 0, trees = call.trees_used(model); first < trees; first += warps) {
      if (const int nth = first + warp_id(); nth < trees)
        with_reader(call.matrix, [&](auto read) { values[warp_id()][lane_id()] = call.value(call.tree(model, output, nth), read, row); });
      __syncthreads();
      for (int k = 0; warp_id() == 0 && k < lesser(warps, trees - first); k++) sum += values[k][lane_id()];
      __syncthreads();
    }
    if (warp_id() == 0) call.sums[lane * call.rows + row] = sum;
  }
}

// Adds up leaves for rows of floats that fit in shared memory, where they lie as [feature][thread] and never share a bank.
KERNEL(256) sum_leaves_staged(const SumLeaves call) {
  DYNAMIC_SHARED(float, staged);
  const i64 row = i64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (row >= call.matrix.rows()) return clear_sums(call, row);
  float* own = staged + threadIdx.x;
  const FloatReader table(call.matrix);
  for (int f = 0; f < table.features; f++) own[f * blockDim.x] = table(row, f);
  const auto read = [own](i64, int feature) { return own[feature * blockDim.x]; };
  for (i64 lane = blockIdx.y; lane < call.models * call.outputs; lane += gridDim.y) {
    const i64 model = lane / call.outputs, output = lane % call.outputs;
    float sum = 0;
    for (int nth = 0, trees = call.trees_used(model); nth < trees; nth++) sum += call.value(call.tree(model, output, nth), read, row);
    call.sums[lane * call.rows + row] = sum;
  }
}

// Adds up vector leaves, linear leaves, or leaves that are reached on bins.
// A thread takes a row and a few outputs of one group.
KERNEL(256, BLOCKS(kAny, 2)) sum_any_leaves(const SumLeaves call) {
  constexpr int kOutputs = 8;
  const i64 row = i64(blockIdx.x) * blockDim.x + threadIdx.x, width = call.outputs / call.groups, parts = ceil_div(width, kOutputs);
  if (row >= call.matrix.rows()) return clear_sums(call, row);
  with_reader(call.matrix, [&](auto read) {
    for (i64 lane = blockIdx.y; lane < call.models * call.groups * parts; lane += gridDim.y) {
      const i64 model = lane / parts / call.groups, group = lane / parts % call.groups, first = group + lane % parts * kOutputs;
      const int count = lesser<i64>(kOutputs, group + width - first);
      float sums[kOutputs] = {};
      for (int nth = 0, trees = call.trees_used(model); nth < trees; nth++) {
        const i64 at = call.first_value(model, first, nth) + call.forest.from(call.tree(model, group, nth)).leaf(read, row);
#pragma unroll
        for (int k = 0; k < kOutputs; k++)
          if (k < count) sums[k] += call.leaf_value(at + k * call.output_stride, read, row);
      }
#pragma unroll
      for (int k = 0; k < kOutputs; k++)
        if (k < count) call.sums[(model * call.outputs + first + k) * call.rows + row] = sums[k];
    }
  });
}
