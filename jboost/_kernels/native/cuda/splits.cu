// A warp scans one feature of one node at a time, eight neighbouring bins to a lane.
#include "../growing.h"
#include "block.cuh"

constexpr int kWarps = 4, kEach = 8, kWindow = 32 * kEach;

// The best split that a lane has seen. A larger key is a better score, or the same score earlier in the order of ties.
struct Leader {
  u64 key;
  Sums left;

  INLINE void offer(float score, u32 place, Sums sums) {
    const u64 other = u64(ordered_bits(score)) << 32 | ~place;
    if (other > key) key = other, left = sums;
  }
};

// Ties go to the lowest cut with missing on the right, and then to the highest with missing on the left.
constexpr u32 kLastPlace = 1 << 20;

template <bool kBounded>
INLINE void offer_cuts(Leader& leader, const Scorer& scorer, const Sums* cells, int count, int first_bin, Sums left,
                       Sums missing, Sums total) {
  for (int k = 0; k < count; k++) {
    if (is_empty(cells[k])) continue;  // it repeats a neighbour's split
    if (!is_empty(missing))
      leader.offer(scorer.split<kBounded>(left + missing, total - left - missing), kLastPlace - first_bin - k, left + missing);
    left = left + cells[k];
    leader.offer(scorer.split<kBounded>(left, total - left), first_bin + k + 1, left);
  }
}

// Keeps the best of the warp's candidates, in every lane.
INLINE Candidate warp_best(Candidate own) {
  const u64 key = u64(ordered_bits(own.score())) << 32 | ~u32(own.feature);
  const int winner = __ffs(__ballot_sync(kWholeWarp, key == warp_max(key))) - 1;
  const auto from_winner = [&](i64 value) { return __shfl_sync(kWholeWarp, value, winner); };
  return {from_winner(own.score_bits), from_winner(own.feature), from_winner(own.cut), from_winner(own.missing_left),
          {from_winner(own.left.grad), from_winner(own.left.hess)}};
}

// Grid: (chunks * batch) x models. Siblings run side by side, so the histogram that both read is in cache.
KERNEL(32 * kWarps) scan_features(const BestSplits call) {
  __shared__ Sums staged[kWarps][32 * (kEach + 1)];  // a spare cell per lane avoids bank conflicts
  __shared__ Candidate best[kWarps];
  const i64 model = blockIdx.y, job = model * call.batch + blockIdx.x % u32(call.batch), chunk = blockIdx.x / u32(call.batch);
  const SplitJob slots = call.jobs[job];
  if (slots.slot < 0) return;
  const int lane = lane_id();
  const Sums total = call.totals[job];
  Sums* stage = staged[warp_id()];
  if (lane == 0) best[warp_id()] = Candidate::none();
  float best_score = -infinity();

  for (int f = call.chunk_begin(chunk) + warp_id(), end = call.chunk_begin(chunk + 1); f < end; f += kWarps) {
    const bool allowed = call.allowed[job * call.features + f], store = slots.sibling >= 0 && slots.keep;
    if (!allowed && !store) continue;
    const int offset = call.offsets[f], n_bins = call.n_bins[f], width = call.offsets[f + 1] - offset;
    Sums* cells = call.pool.slot(model, slots.slot) + offset;
    const Sums* sibling = call.pool.slot(model, greater(slots.sibling, 0)) + offset;
    const auto load = [&](int bin) { return slots.sibling >= 0 ? cells[bin] - sibling[bin] : cells[bin]; };
    const Sums missing = width > n_bins ? load(n_bins) : Sums{0, 0};
    const Scorer scorer = {call.penalties[model], call.bounds[job], call.directions[f]};
    Leader leader = {0, {0, 0}};
    Sums before = {0, 0};
    for (int window = 0; window < width; window += kWindow) {
      __syncwarp();
      Sums loaded[kEach];
#pragma unroll
      for (int k = 0; k < kEach; k++) loaded[k] = window + 32 * k + lane < width ? load(window + 32 * k + lane) : Sums{0, 0};
#pragma unroll
      for (int k = 0; k < kEach; k++) {
        const int i = 32 * k + lane;
        if (store && window + i < width) cells[window + i] = loaded[k];
        stage[i + i / kEach] = loaded[k];
      }
      __syncwarp();
      if (!allowed) continue;
      const Sums* own = stage + lane * (kEach + 1);
      const int first_bin = window + lane * kEach, count = lesser(kEach, n_bins - first_bin);
      Sums sum = {0, 0};
      for (int k = 0; k < count; k++) sum = sum + own[k];
      const Sums running = before + Sums{warp_running_sum(sum.grad), warp_running_sum(sum.hess)};
      if (scorer.is_bounded()) offer_cuts<true>(leader, scorer, own, count, first_bin, running - sum, missing, total);
      else offer_cuts<false>(leader, scorer, own, count, first_bin, running - sum, missing, total);
      before = {__shfl_sync(kWholeWarp, running.grad, 31), __shfl_sync(kWholeWarp, running.hess, 31)};
    }
    const u64 key = warp_max(leader.key);
    if (key >> 32 <= ordered_bits(best_score)) continue;
    const u32 bits = key >> 63 ? u32(key >> 32) & 0x7fffffff : ~u32(key >> 32), place = ~u32(key);
    const bool missing_left = place > kLastPlace / 2;
    best_score = bits_as<float>(bits);
    if (leader.key == key) best[warp_id()] = {bits, f, missing_left ? kLastPlace - place : place, missing_left, leader.left};
  }
  __syncthreads();
  if (threadIdx.x == 0) {
    int winner = 0;
    for (int warp = 1; warp < kWarps; warp++)
      if (best[warp].beats(best[winner])) winner = warp;
    call.partial[job * call.chunks + chunk] = best[winner];
  }
}

// A warp for each job.
KERNEL(32 * kWarps) pick_best(const BestSplits call) {
  const i64 job = i64(blockIdx.x) * kWarps + warp_id();
  if (job >= call.models * call.batch) return;
  Candidate best = Candidate::none();
  for (i64 chunk = lane_id(); chunk < call.chunks && call.jobs[job].slot >= 0; chunk += 32)
    if (const Candidate other = call.partial[job * call.chunks + chunk]; other.beats(best)) best = other;
  best = warp_best(best);
  if (lane_id() == 0) call.best[job] = best;
}
