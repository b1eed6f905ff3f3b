// Grid: row blocks x trees.
#include "../start_tree.h"
#include "chunks.cuh"
#include "row_list.cuh"

KERNEL(kThreads) start_tree(const StartTree call) {
  const i64 tree = blockIdx.y, rows = call.size[0], stride = call.index.rows, owner = blockIdx.y / u32(call.channels);
  const Pair scale = call.scale(tree);
  if (call.zero_pool) {  // but for the slots and cells that the tree cannot reach
    const u32 cells = call.offsets[call.size[1]], slots = lesser<i64>(call.pool.slots, 1 << lesser(call.limits[owner].max_depth - 1, 30));
    for (u32 i = blockIdx.x * kThreads + threadIdx.x; i < slots * cells; i += gridDim.x * kThreads)
      call.pool.slot(tree, i / cells)[i % cells] = {0, 0};
  }
  const bool keep_all = !call.counted && call.keep_all[tree], lists_rows = !keep_all && tree == owner * call.channels;
  if (keep_all && blockIdx.x == 0 && threadIdx.x == 0) call.index.span(tree, 0) = {0, 0, kInOrder, int(rows)};
  Sums sum = {0, 0};
  for (i64 chunk = i64(blockIdx.x) * kChunk; chunk < rows; chunk += i64(gridDim.x) * kChunk) {
    const i64 first = chunk + place_in_chunk();
    Pair pairs[kEach];
    u32 kept[kEach];
    int place[1] = {0};
#pragma unroll
    for (int k = 0; k < kEach; k++) {
      const i64 at = tree * stride + first + 32 * k;
      pairs[k] = first + 32 * k < rows ? quantize(call.grad[at], call.hess[at], scale) : Pair{0, 0};
    }
#pragma unroll
    for (int k = 0; k < kEach; k++) {
      if (first + 32 * k < rows) call.pairs[tree * stride + first + 32 * k] = pairs[k];
      sum = sum + widen(pairs[k]);
      const bool adds = pairs[k].grad != 0 || pairs[k].hess != 0;
      kept[k] = __ballot_sync(kWholeWarp, call.counted ? lists_rows && first + 32 * k < rows && call.counted[owner * stride + first + 32 * k] : adds);
      place[0] += __popc(kept[k]);
    }
    if (!lists_rows) continue;
    claim(&call.index.span(owner, 0), place);
    int* order = call.index.buffer(owner, 0) + place[0];
#pragma unroll
    for (int k = 0; k < kEach; k++) {
      if (kept[k] >> lane_id() & 1) order[lanes_below(kept[k])] = first + 32 * k;
      order += __popc(kept[k]);
    }
  }
  if (i64(blockIdx.x) * kChunk >= rows) return;
  Sums total;
  block_sum_before(sum.grad, total.grad), block_sum_before(sum.hess, total.hess);
  if (threadIdx.x == 0) atomic_add(call.totals[tree].grad, total.grad), atomic_add(call.totals[tree].hess, total.hess);
}
