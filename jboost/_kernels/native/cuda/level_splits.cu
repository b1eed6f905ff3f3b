// A block puts the levels of one feature of one node in order, and its first warp tries their splits.
#include "../level_splits.h"
#include "block.cuh"

constexpr int kMostLevels = 1024;

// The best split that a lane has seen, and its turn among all that are tried.
struct Leader {
  Candidate best = Candidate::none();
  u32 turn = ~0u;

  INLINE void offer(const Candidate& other, u32 its_turn) {
    if (other.score() > best.score()) best = other, turn = its_turn;
  }
};

INLINE void offer_singles(Leader& leader, const Levels& levels) {
  Sums own = {0, 0};
  for (int level = lane_id(); level < levels.count; level += 32) own = own + levels.cells[level];
  const Sums missing = levels.total - Sums{warp_sum(own.grad), warp_sum(own.hess)};
  for (int level = lane_id(); level < levels.count; level += 32) {
    leader.offer(levels.candidate(levels.cells[level], level, true), 2 * level);
    leader.offer(levels.candidate(levels.cells[level] + missing, level, false), 2 * level + 1);
  }
}

INLINE void offer_from_end(Leader& leader, const Levels& levels, const int* order, bool from_last) {
  Sums sum = {0, 0};
  for (int k = lane_id(); k - lane_id() < levels.tries; k += 32) {
    const int place = from_last ? levels.count - 1 - k : k;
    const Sums cell = k < levels.tries ? levels.cells[order[place]] : Sums{0, 0};
    sum = sum + Sums{warp_running_sum(cell.grad), warp_running_sum(cell.hess)};
    if (k < levels.tries)
      leader.offer(levels.candidate(from_last ? levels.total - sum : sum, order[place - from_last], !from_last), from_last * kMostLevels + k);
    sum = {__shfl_sync(kWholeWarp, sum.grad, 31), __shfl_sync(kWholeWarp, sum.hess, 31)};
  }
}

// Grid: (batch * count) x models.
KERNEL(256) scan_levels(const LevelSplits call) {
  __shared__ u64 keys[kMostLevels];
  __shared__ int order[kMostLevels];
  const i64 job = blockIdx.y * call.batch + blockIdx.x / u32(call.count);
  const int nth = blockIdx.x % u32(call.count);
  const Levels levels(call, job, nth);
  const bool searched = call.is_searched(job, nth);
  if (searched && !levels.one_hot) {
    for (int level = threadIdx.x; level < levels.count; level += blockDim.x) keys[level] = levels.key(level);
    __syncthreads();
    for (int level = threadIdx.x; level < levels.count; level += blockDim.x) {
      int before = 0;
      for (int other = 0; other < levels.count; other++) before += keys[other] < keys[level];
      order[before] = level;
    }
    __syncthreads();
  }
  if (warp_id()) return;
  Leader leader;
  if (searched && levels.one_hot) offer_singles(leader, levels);
  else if (searched) offer_from_end(leader, levels, order, false), offer_from_end(leader, levels, order, true);
  const u64 key = u64(ordered_bits(leader.best.score() + 0.f)) << 32 | ~leader.turn;  // the sum makes both zeros one
  const int winner = __ffs(__ballot_sync(kWholeWarp, key == warp_max(key))) - 1;
  if (lane_id() == winner) call.partial[job * call.count + nth] = leader.best;
}

// A warp for each job. Grid: batch x models.
KERNEL(32) pick_levels(const LevelSplits call) {
  const i64 job = blockIdx.y * call.batch + blockIdx.x;
  const Candidate winner = call.best_of(job);
  const Levels levels(call, job, winner.feature);
  for (int word = 0; word < call.words; word++)
    if (const u32 bits = __ballot_sync(kWholeWarp, levels.goes_right(32 * word + lane_id(), winner)); lane_id() == 0)
      call.sets[job * call.words + word] = bits;
  if (lane_id() == 0) call.store(job, winner);
}
