// The passes over the rows that come before a tree. Grid: row blocks x models.
#include "block.cuh"
#include "row_list.cuh"

constexpr int kThreads = 256, kEach = 8, kChunk = kThreads * kEach;

// The first of a lane's places in a chunk. The others follow 32 apart, so each warp keeps a run of rows in order.
INLINE int place_in_chunk() { return warp_id() * 32 * kEach + lane_id(); }

// It goes backwards, as the cache still holds the last gradients, and so leaves the first there for `start_tree`.
KERNEL(kThreads) count_exponents(const CountExponents call) {
  __shared__ int counts[2 * 256];
  const i64 model = blockIdx.y;
  counts[threadIdx.x] = counts[256 + threadIdx.x] = 0;
  __syncthreads();
  for (i64 chunk = ceil_div(call.rows, kChunk) - 1 - blockIdx.x; chunk >= 0; chunk -= gridDim.x) {
    const i64 first = chunk * kChunk + place_in_chunk();
    float grad[kEach], hess[kEach];
#pragma unroll
    for (int k = 0; k < kEach; k++) {
      const i64 at = model * call.rows + lesser(first + 32 * k, call.rows - 1);
      grad[k] = call.grad[at], hess[k] = call.hess[at];
    }
#pragma unroll
    for (int k = 0; k < kEach; k++)
      if (first + 32 * k < call.rows)
        atomicAdd(counts + exponent_field(grad[k]), 1), atomicAdd(counts + 256 + exponent_field(hess[k]), 1);
  }
  __syncthreads();
  for (int i = threadIdx.x; i < 2 * 256; i += kThreads)
    if (counts[i]) atomicAdd(call.counts + model * 2 * 256 + i, counts[i]);
}

KERNEL(kThreads) start_tree(const StartTree call) {
  const i64 model = blockIdx.y, rows = call.index.rows;
  const Pair scale = call.scales[model];
  for (i64 i = blockIdx.x * kThreads + threadIdx.x; i < call.cells_to_zero; i += gridDim.x * kThreads)
    call.pool[model * call.cells_to_zero + i] = {0, 0};
  const bool keep_all = call.keep_all[model];
  if (keep_all && blockIdx.x == 0 && threadIdx.x == 0) call.index.span(model, 0).count = rows;
  Sums sum = {0, 0};
  for (i64 chunk = i64(blockIdx.x) * kChunk; chunk < rows; chunk += i64(gridDim.x) * kChunk) {
    const i64 first = chunk + place_in_chunk();
    Pair pairs[kEach];
    u32 kept[kEach];
    int place[1] = {0};
#pragma unroll
    for (int k = 0; k < kEach; k++) {
      const i64 at = model * rows + first + 32 * k;
      pairs[k] = first + 32 * k < rows ? quantize(call.grad[at], call.hess[at], scale) : Pair{0, 0};
    }
#pragma unroll
    for (int k = 0; k < kEach; k++) {
      if (first + 32 * k < rows) call.pairs[model * rows + first + 32 * k] = pairs[k];
      sum = sum + widen(pairs[k]);
      kept[k] = __ballot_sync(kWholeWarp, pairs[k].grad != 0 || pairs[k].hess != 0);
      place[0] += __popc(kept[k]);
    }
    if (keep_all) continue;
    claim(&call.index.span(model, 0), place);
    int* order = call.index.buffer(model, 0) + place[0];
#pragma unroll
    for (int k = 0; k < kEach; k++) {
      if (kept[k] >> lane_id() & 1) order[lanes_below(kept[k])] = first + 32 * k;
      order += __popc(kept[k]);
    }
  }
  if (i64(blockIdx.x) * kChunk >= rows) return;
  Sums total;
  block_sum_before(sum.grad, total.grad), block_sum_before(sum.hess, total.hess);
  if (threadIdx.x == 0) atomic_add(call.totals[model].grad, total.grad), atomic_add(call.totals[model].hess, total.hess);
}

// Copies the rows of the root. A warp takes a few rows of one new tile at a time, a feature to a lane.
KERNEL(kThreads) copy_columns(const CopyColumns call) {
  const i64 model = blockIdx.y;
  const RowList rows = RowList::of(call.index, model, 0);
  const int count = call.index.span(model, 0).count, stride = gridDim.x * (kThreads / 32) * kEach;
  for (int tile = 0, tiles = call.sample.tiles_used(); tile < tiles; tile++) {
    const u8* from = DenseReader<u8>{call.bins}.address(0, greater(call.sample.feature(model, tile, lane_id()), 0));
    u8* to = call.sample.tile(model, tile, call.index.rows) + lane_id();
    for (i64 first = (blockIdx.x * (kThreads / 32) + warp_id()) * kEach; first < count; first += stride) {
      i64 at[kEach];
      u8 bins[kEach];
#pragma unroll
      for (int k = 0; k < kEach; k++) at[k] = i64(rows[lesser<i64>(first + k, count - 1)]) * kTile, bins[k] = from[at[k]];
#pragma unroll
      for (int k = 0; k < kEach; k++) to[at[k]] = bins[k];
    }
  }
}
