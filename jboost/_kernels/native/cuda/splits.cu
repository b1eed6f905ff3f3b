// Finds the best splits of plain trees. A warp scans one feature of one node at a time, eight neighbouring bins to a lane.
#include "categories.cuh"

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

// Estimates `Scorer::split` to within a few units of the last place, without the branches of an exact division. It only
// rules candidates out, and never decides among the rest.
template <bool kBounded>
INLINE float rough_score(const Scorer& scorer, Sums left, Sums right) {
  if (kBounded) return scorer.split<true>(left, right);
  const Penalties& penalties = scorer.penalties;
  const float left_hess = float(left.hess), right_hess = float(right.hess);
  const float a = fmaxf(fabsf(float(left.grad)) - penalties.reg_alpha, 0), b = fmaxf(fabsf(float(right.grad)) - penalties.reg_alpha, 0);
  const float score = __fdividef(a * a, left_hess + penalties.reg_lambda) + __fdividef(b * b, right_hess + penalties.reg_lambda);
  return fminf(left_hess, right_hess) >= penalties.min_hess ? score : -infinity();
}

// Sets a bit for each of a lane's candidates that is roughly as good as `best` and as the warp's others. Only those are
// worth scoring exactly. `best` rises to the warp's highest.
INLINE u32 close_to_best(const float (&rough)[kEach], float& best) {
#pragma unroll
  for (int k = 0; k < kEach; k++) best = fmaxf(best, rough[k]);
  best = warp_highest(best);
  const float bar = fmaxf(best - fabsf(best) * 0x1p-18f - 0x1p-100f, -kLargestFloat);
  u32 close = 0;
#pragma unroll
  for (int k = 0; k < kEach; k++) close |= (rough[k] >= bar) << k;
  return close;
}

// Scores the cuts just above each of a lane's cells, or with missing values on the left those just below.
template <bool kBounded>
INLINE void offer_cuts(Leader& leader, const Scorer& scorer, const Sums* cells, int first_bin, Sums before, Sums total,
                       bool missing_left, float best) {
  float rough[kEach];
  Sums left = before;
  cells -= missing_left;
#pragma unroll
  for (int k = 0; k < kEach; k++) {
    left = left + cells[k];
    rough[k] = rough_score<kBounded>(scorer, left, total - left);
  }
  u32 close = close_to_best(rough, best);
#pragma unroll 1
  for (int k = kEach - 1; close; close &= ~(1u << k), left = left - cells[k--])
    if (close >> k && !is_empty(cells[k + missing_left]))  // an empty cell repeats a neighbour's split
      leader.offer(scorer.split<kBounded>(left, total - left), missing_left ? kLastPlace - first_bin - k : first_bin + k + 1, left);
}

// The warp tries each category alone on the right. Its place is twice its number, plus 1 if missing values join it.
template <bool kBounded>
INLINE void offer_singles(Leader& leader, const Scorer& scorer, const Sums* cells, int count, Sums missing, Sums total, float best) {
  for (int first = lane_id(); first - lane_id() < count; first += kWindow)
#pragma unroll 1
    for (int with_missing = 0; with_missing <= !is_empty(missing); with_missing++) {
      const auto right_of = [&](int k) { return cells[lesser(first + 32 * k, count - 1)] + (with_missing ? missing : Sums{0, 0}); };
      float rough[kEach];
#pragma unroll
      for (int k = 0; k < kEach; k++)
        rough[k] = first + 32 * k < count ? rough_score<kBounded>(scorer, total - right_of(k), right_of(k)) : -infinity();
      for (u32 close = close_to_best(rough, best); close; close &= close - 1) {
        const int k = __ffs(close) - 1;
        const Sums right = right_of(k);
        const float score = scorer.split<kBounded>(total - right, right) + 0.f;  // the sum makes both zeros one
        leader.offer(score, 2 * (first + 32 * k) + with_missing, total - right);
      }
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

// Finishes the histograms, and tries all splits but those by sets of categories. Siblings run side by side, so the
// histogram that both read is in cache, and the blocks that have no node come last. Grid: (chunks * batch) x trees.
template <bool kHasCategories>
INLINE void scan_chunk(const BestSplits& call) {
  __shared__ Sums staged[kWarps][32 * (kEach + 1)];  // an empty cell before each lane's also avoids bank conflicts
  __shared__ Candidate best[kWarps];
  const u32 chunks = call.chunks, chunk = blockIdx.x / 2 % chunks;
  const i64 tree = blockIdx.y, job = tree * call.batch + blockIdx.x / 2 / chunks * 2 + blockIdx.x % 2;
  const int slot = call.nodes.slot[job], sibling_slot = call.nodes.sibling[job];
  if (slot < 0) return;
  const bool kept = call.is_kept(job);
  const int lane = lane_id();
  const Sums total = call.nodes.sums[job];
  Sums* stage = staged[warp_id()];
  if (lane == 0) best[warp_id()] = Candidate::none();
  stage[lane * (kEach + 1)] = {0, 0};
  float best_score = -infinity();

  for (int f = chunk * kWarps + warp_id(); f < call.features; f += call.chunks * kWarps) {
    const bool drawn = call.nodes.allowed[job * call.features + f], categorical = kHasCategories && call.is_categorical(f);
    const bool allowed = drawn && (!categorical || call.is_one_hot(tree, f));
    const bool store = sibling_slot >= 0 && (kept || categorical) && (drawn || call.in_tree[tree * call.features + f]);
    if (!allowed && !store) continue;
    const int offset = call.offsets[f], n_bins = call.n_bins[f], width = call.offsets[f + 1] - offset;
    Sums* cells = call.pool.slot(tree, slot) + offset;
    const Sums* sibling = call.pool.slot(tree, greater(sibling_slot, 0)) + offset;
    const auto load = [&](const Sums* from, int bin) { return from[lesser(bin, width - 1)]; };
    const Scorer scorer = {call.penalties[tree], call.nodes.bounds[job], categorical ? 0 : call.direction(f)};
    Leader leader = {0, {0, 0}};
    Sums before = {0, 0}, missing = {0, 0};
    if (width > n_bins) missing = sibling_slot >= 0 ? cells[n_bins] - sibling[n_bins] : cells[n_bins];
    for (int window = 0; window < width; window += kWindow) {
      Sums loaded[kEach];
#pragma unroll
      for (int k = 0; k < kEach; k++) loaded[k] = load(cells, window + 32 * k + lane);
      if (sibling_slot >= 0)
#pragma unroll
        for (int k = 0; k < kEach; k++) loaded[k] = loaded[k] - load(sibling, window + 32 * k + lane);
      __syncwarp();
#pragma unroll
      for (int k = 0; k < kEach; k++) {
        const int i = 32 * k + lane;
        if (store && window + i < width) cells[window + i] = loaded[k];
        stage[i + i / kEach + 1] = window + i < n_bins ? loaded[k] : Sums{0, 0};
      }
      __syncwarp();
      if (!allowed) continue;
      const Sums* own = stage + lane * (kEach + 1) + 1;
      Sums sum = {0, 0};
#pragma unroll
      for (int k = 0; k < kEach; k++) sum = sum + own[k];
      const Sums running = before + Sums{warp_running_sum(sum.grad), warp_running_sum(sum.hess)};
#pragma unroll 1
      for (int missing_left = 0; !categorical && missing_left <= !is_empty(missing); missing_left++) {
        const Sums left = missing_left ? running - sum + missing : running - sum;
        if (scorer.is_bounded()) offer_cuts<true>(leader, scorer, own, window + lane * kEach, left, total, missing_left, best_score);
        else offer_cuts<false>(leader, scorer, own, window + lane * kEach, left, total, missing_left, best_score);
      }
      before = {__shfl_sync(kWholeWarp, running.grad, 31), __shfl_sync(kWholeWarp, running.hess, 31)};
    }
    if (allowed && categorical) {
      if (scorer.is_bounded()) offer_singles<true>(leader, scorer, cells, n_bins, total - before, total, best_score);
      else offer_singles<false>(leader, scorer, cells, n_bins, total - before, total, best_score);
    }
    const u64 key = warp_max(leader.key);
    if (key >> 32 <= ordered_bits(best_score)) continue;
    const u32 place = ~u32(key);
    const bool missing_left = categorical ? place % 2 == 0 : place > kLastPlace / 2;
    const int cut = categorical ? place / 2 : missing_left ? kLastPlace - place : place;
    best_score = from_ordered_bits(key >> 32);
    if (leader.key == key) best[warp_id()] = {bits_as<u32>(best_score), f, cut, missing_left, leader.left};
  }
  __syncthreads();
  const bool writes_bitset = kHasCategories && !call.partial;
  if (threadIdx.x && !writes_bitset) return;
  int winner = 0;
  for (int warp = 1; warp < kWarps; warp++)
    if (best[warp].beats(best[winner])) winner = warp;
  const i64 part = job * chunks + chunk;
  if (call.partial) call.partial_of(job)[chunk] = best[winner];
  else if (threadIdx.x == 0) call.store(part, best[winner]);
  if (writes_bitset) write_categories(call, job, best[winner], call.bitset_of(part), warp_id(), kWarps);
}

KERNEL(32 * kWarps) scan_numbers(const BestSplits call) { scan_chunk<false>(call); }
KERNEL(32 * kWarps) scan_features(const BestSplits call) { scan_chunk<true>(call); }

// Tries sets of categories, once `scan_features` has finished the histograms.
// Grid: (category chunks * batch) x trees.
KERNEL(kCategoryThreads, BLOCKS(kAny, 2)) scan_sets(const BestSplits call) {
  const i64 job = blockIdx.y * call.batch + blockIdx.x % u32(call.batch), chunk = blockIdx.x / u32(call.batch);
  if (call.nodes.slot[job] >= 0) search_categories(call, job, chunk, call.category_chunks, call.partial_of(job)[call.chunks + chunk]);
}

// A warp picks the best of one node's chunks. Several do the same, to share the words of its bitset.
// Grid: (nodes / warps) x shares of the words.
KERNEL(32 * kWarps) pick_best(const BestSplits call) {
  const i64 job = i64(blockIdx.x) * kWarps + warp_id();
  if (job >= call.trees * call.batch || call.nodes.slot[job] < 0) return;
  Candidate best = Candidate::none();
  for (i64 chunk = lane_id(); chunk < call.chunks + call.category_chunks; chunk += 32)
    if (const Candidate other = call.partial_of(job)[chunk]; other.beats(best)) best = other;
  best = warp_best(best);
  if (lane_id() == 0 && blockIdx.y == 0) call.store(job, best);
  if (call.bitset_words) write_categories(call, job, best, call.bitset_of(job), blockIdx.y, gridDim.y);
}
