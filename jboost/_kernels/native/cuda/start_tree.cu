// Rounds the gradients and puts the rows in the root. Grid: row blocks x trees.
#include "../start_tree.h"
#include "chunks.cuh"
#include "row_list.cuh"

KERNEL(kThreads) round_pairs(const RoundPairs call) {
  const i64 tree = blockIdx.y, rows = call.size[0];
  if (i64(blockIdx.x) * kChunk >= rows) return;
  const Pair scale = call.scale(tree);
  Sums sum = {0, 0};
  for (i64 chunk = i64(blockIdx.x) * kChunk; chunk < rows; chunk += i64(gridDim.x) * kChunk) {
    const i64 first = chunk + place_in_chunk(), at = tree * call.rows + first;
    Pair pairs[kEach];
#pragma unroll
    for (int k = 0; k < kEach; k++)
      pairs[k] = first + 32 * k < rows ? quantize(call.grad[at + 32 * k], call.hess[at + 32 * k], scale) : Pair{0, 0};
#pragma unroll
    for (int k = 0; k < kEach; k++) {
      if (first + 32 * k < rows) call.pairs[at + 32 * k] = pairs[k];
      sum = sum + widen(pairs[k]);
    }
  }
  Sums total;
  block_sum_before(sum.grad, total.grad), block_sum_before(sum.hess, total.hess);
  if (threadIdx.x == 0) atomic_add(call.totals[tree].grad, total.grad), atomic_add(call.totals[tree].hess, total.hess);
}

KERNEL(kThreads) fill_root(const FillRoot call) {
  const i64 tree = blockIdx.y, rows = call.size[0], owner = blockIdx.y / u32(call.channels);
  const bool takes_all = call.takes_all(owner);
  if (call.zero_pool) {  // except for the slots and cells that the tree cannot reach
    const u32 cells = call.offsets[call.size[1]], slots = lesser<i64>(call.pool.slots, 1 << lesser(call.limits[owner].max_depth - 1, 30));
    for (u32 i = blockIdx.x * kThreads + threadIdx.x; i < slots * cells; i += gridDim.x * kThreads)
      call.pool.slot(tree, i / cells)[i % cells] = {0, 0};
  }
  if (takes_all && blockIdx.x == 0 && threadIdx.x == 0) call.index.span(owner, 0) = {0, 0, kInOrder, int(rows)};
  if (takes_all || tree != owner * call.channels) return;
  for (i64 chunk = i64(blockIdx.x) * kChunk; chunk < rows; chunk += i64(gridDim.x) * kChunk) {
    const i64 first = chunk + place_in_chunk();
    u32 taken = 0;
#pragma unroll
    for (int k = 0; k < kEach; k++) taken |= (call.takes(owner, lesser(first + 32 * k, rows - 1)) & (first + 32 * k < rows)) << k;
    int place[1] = {warp_sum(__popc(taken))};
    claim(&call.index.span(owner, 0), place);
    int* order = call.index.buffer(owner, 0) + place[0];
#pragma unroll
    for (int k = 0; k < kEach; k++) {
      const u32 lanes = __ballot_sync(kWholeWarp, taken >> k & 1);
      if (taken >> k & 1) order[lanes_below(lanes)] = first + 32 * k;
      order += __popc(lanes);
    }
  }
}
