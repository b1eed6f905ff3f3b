// Finds the order in which best-first growth makes its splits.
#include "../best_first.h"
#include "block.cuh"

// A child that waits to be visited. The gain is in ordered bits, and 0 where there is no child.
struct alignas(8) Waiting {
  u32 gain;
  int entry;
};

// The frontier is an unordered list, where a node's left child takes its place. One warp walks it.
INLINE void visit_best_first(const BestFirst& call, u64* scratch) {
  constexpr int kAtOnce = 8 * 32;
  const i64 tree = blockIdx.x;
  const int length = call.length, capacity = ceil_div(length + 1, kAtOnce) * kAtOnce;
  u64* keys = scratch;
  Waiting* children = reinterpret_cast<Waiting*>(keys + capacity);
  int *entries = reinterpret_cast<int*>(children + 2 * call.entries), *order = call.order + tree * length;
  for (int i = threadIdx.x; i < 2 * call.entries; i += blockDim.x) {
    const int entry = call.child(tree, i / 2, i % 2);
    children[i] = {u32(call.key(tree, entry, 0) >> 32), entry};
  }
  for (int i = threadIdx.x; i < capacity; i += blockDim.x) keys[i] = 0;
  __syncthreads();
  if (warp_id()) return;
  const auto open = [&](int at, Waiting child, u32 place) { keys[at] = u64(child.gain) << 32 | ~place, entries[at] = child.entry; };
  if (lane_id() == 0) open(0, children[0], 0);
  int rank = 0;
  for (; rank < length; rank++) {
    __syncwarp();
    u64 own = 0;
    int at = 0;
    for (int first = lane_id(); first <= rank; first += kAtOnce)
#pragma unroll
      for (int i = first; i < first + kAtOnce; i += 32)
        if (const u64 key = keys[i]; key > own) own = key, at = i;
    const int entry = own >> 32 ? entries[at] : 0;
    const Waiting left = children[2 * entry], right = children[2 * entry + 1];
    const u64 best = warp_max(own);
    if (!(best >> 32)) break;
    __syncwarp();
    if (own == best) order[rank] = entry, open(at, left, 2 * rank + 2), open(rank + 1, right, 2 * rank + 3);
  }
  for (int i = rank + lane_id(); i < length; i += 32) order[i] = -1;
}

// A block visits one tree.
KERNEL(1024) best_first(const BestFirst call) { visit_best_first(call, call.scratch + blockIdx.x * call.scratch_words); }

KERNEL(1024) best_first_in_shared(const BestFirst call) {
  DYNAMIC_SHARED(u64, scratch);
  visit_best_first(call, scratch);
}

struct alignas(8) Split {
  float gain;
  int node;
};

// Below their last common ancestor, two entries wait in two chains. The chain whose worst gain is higher ends first. Of
// equally bad ones the deeper was opened later, and so is worse; across the chains, their parents' order decides.
INLINE bool comes_before(const Split* splits, int a, int b) {
  for (;;) {
    Split of_a = {infinity(), -1}, of_b = of_a;
    while (a != b) {  // a parent has a lower number than its children
      const bool is_a = a > b;
      const Split own = splits[is_a ? a : b];
      if (is_a && (own.gain < of_a.gain || of_a.node < 0)) of_a = own;
      if (!is_a && (own.gain < of_b.gain || of_b.node < 0)) of_b = own;
      a = is_a ? own.node / 2 : a, b = is_a ? b : own.node / 2;
    }
    if (of_a.node < 0 || of_b.node < 0) return of_b.node >= 0;
    if (of_a.gain != of_b.gain) return of_a.gain > of_b.gain;
    if (a = of_a.node / 2, b = of_b.node / 2; a == b) return of_a.node < of_b.node;
  }
}

// A block counts the entries that come before its own. Grid: entries x trees.
KERNEL(256) rank_splits(const RankSplits call) {
  DYNAMIC_SHARED(Split, splits);
  const i64 tree = blockIdx.y;
  const int count = call.count[tree], own = blockIdx.x;
  int* order = call.order + tree * call.length;
  for (int rank = count - 1 + threadIdx.x; own == 0 && rank < call.length; rank += blockDim.x) order[rank] = -1;
  if (own == 0 || own >= count) return;
  for (int i = threadIdx.x; i < count; i += blockDim.x) splits[i] = {call.gains[tree * call.entries + i], call.nodes[tree * call.entries + i]};
  __syncthreads();
  int before = 0;
  for (int other = 1 + threadIdx.x; other < count; other += blockDim.x) before += comes_before(splits, other, own);
  if (const int rank = team_sum(Block(), before); threadIdx.x == 0 && rank < call.length) order[rank] = own;
}
