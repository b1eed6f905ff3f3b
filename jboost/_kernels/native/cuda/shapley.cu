// Finds Shapley values. A warp takes a block of rows through one tree, so it never diverges. Sums are integers, which
// add in any order.
#include "../shapley.h"
#include "block.cuh"

constexpr int kShallow = 14;  // frames that fit a thread's default stack of 1 KiB
static_assert(sizeof(Frame<1>) == 64, "the shape of `Shapley::spare`");

// Warps [0, warps) share out the trees with a depth in (above, most].
template <class Frames>
INLINE void explain_trees(const Shapley& call, i64 warp, i64 warps, int above, int most, Frames frames) {
  const i64 cells = call.features * kAbreast, blocks = call.blocks_in_use();
  for (i64 job = warp; job < call.forests * call.trees * blocks; job += warps) {
    const i64 tree = job / blocks, block = job % blocks;
    if (call.plans[tree].depth <= above || call.plans[tree].depth > most) continue;
    i64* sums = call.sums + (tree / call.trees * call.blocks + block) * cells + lane_id();
    explain_tree<1>(call, tree, call.table + block * cells + lane_id(), frames, [sums](i64 feature, const float* part) {
      if (*part != 0) atomic_add(sums[feature * kAbreast], i64(*part));
    });
  }
}

INLINE i64 warp_in_grid() { return i64(blockIdx.x) * (blockDim.x / 32) + warp_id(); }
INLINE i64 warps_in_grid() { return i64(gridDim.x) * (blockDim.x / 32); }

KERNEL(128) shallow_trees(const Shapley call) {
  Frame<1> frames[kShallow];
  explain_trees(call, warp_in_grid(), warps_in_grid(), 0, kShallow, frames);
}

struct SpareFrames {
  Frame<1>* first;
  INLINE Frame<1>& operator[](int depth) const { return first[depth * 32]; }
};

// Explains the trees that are too deep for the stack. As many warps work as there are spare frames for.
KERNEL(128, BLOCKS(kAny, 4)) deep_trees(const Shapley call) {
  const int deepest = *call.deepest;
  const i64 warp = warp_in_grid(), warps = lesser(warps_in_grid(), call.spare_frames / (32 * deepest));
  if (deepest > kShallow && warp < warps)
    explain_trees(call, warp, warps, kShallow, deepest, SpareFrames{static_cast<Frame<1>*>(call.spare) + warp * 32 * deepest + lane_id()});
}
