// Two selections that would cost XLA a sort or a long loop at every step.
#include "../growing.h"
#include "block.cuh"

// A block for each node. Draws never tie, so a stage's sample is all draws up to a limit, found bit by bit.
KERNEL(256) draw_columns(const DrawColumns call) {
  const i64 node = blockIdx.x;
  u8* drawn = call.drawn + node * call.features;
  const bool any = call.counts[node * kStages + kStages - 1] > 0;
  for (i64 f = threadIdx.x; f < call.features; f += blockDim.x) drawn[f] = any;
  int left = any ? call.features : 0;
  for (i64 stage = node * kStages; stage < (node + 1) * kStages; stage++) {
    if (call.counts[stage] >= left) continue;
    left = call.counts[stage];
    const u32 seed = call.seeds[stage];
    u32 limit = 0;
    for (u32 bit = 1u << 31; bit; bit /= 2) {
      int own = 0, below;
      for (i64 f = threadIdx.x; f < call.features; f += blockDim.x) own += drawn[f] && draw(seed, f) < (limit | bit);
      block_sum_before(own, below);
      if (below <= left) limit |= bit;
      if (below == left) break;
    }
    for (i64 f = threadIdx.x; f < call.features; f += blockDim.x) drawn[f] &= draw(seed, f) < limit;
  }
}

// A warp for each model. The frontier is an unordered list, where a node's left child takes its place.
KERNEL(32) best_first(const BestFirst call) {
  const i64 model = blockIdx.x;
  u64* frontier = call.frontier + model * (call.length + 1);
  int* order = call.order + model * call.length;
  int rank = 0;
  if (lane_id() == 0) frontier[0] = call.key(model, call.child(model, 0, 0), 0);
  for (; rank < call.length; rank++) {
    __syncwarp();
    u64 own = 0;
    int at = 0;
    for (int i = lane_id(); i <= rank; i += 32)
      if (frontier[i] > own) own = frontier[i], at = i;
    const u64 best = warp_max(own);
    if (!best) break;
    if (own != best) continue;
    const int entry = order[rank] = call.entry_of(model, best);
    const u64 left = call.key(model, call.child(model, entry, 0), 2 * rank + 2);
    const u64 right = call.key(model, call.child(model, entry, 1), 2 * rank + 3);
    frontier[at] = left, frontier[rank + 1] = right;
  }
  for (int i = rank + lane_id(); i < call.length; i += 32) order[i] = -1;
}
