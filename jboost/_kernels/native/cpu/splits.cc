#include "../growing.h"
#include "runtime.h"

namespace {

constexpr int kWindow = 256;
constexpr int kFewBins = 8;

// The running sums after each bin that holds something. Empty bins repeat a split, and deep nodes are mostly empty.
struct Window {
  int size;
  alignas(64) i64 grad[kWindow + 1], hess[kWindow + 1];
  alignas(64) int bin[kWindow + 1];
  alignas(64) int keys[kWindow];
};

// Signed integers that sort as the floats do, which the compiler can take a vector maximum of. Its own inverse.
INLINE int flip(int bits) { return bits ^ (bits >> 31 & 0x7fffffff); }

// Scores the splits whose left side is `extra` plus entries [first, first + size), and returns the best score's key.
template <bool kBounded>
INLINE int score_window(Window& window, int first, const Scorer scorer, Sums extra, Sums total) {
  int best = flip(bits_as<int>(-infinity()));
  for (int i = 0, size = window.size; i < size; i++) {
    const Sums left = {window.grad[first + i] + extra.grad, window.hess[first + i] + extra.hess};
    const int key = flip(bits_as<int>(scorer.split<kBounded>(left, total - left)));
    window.keys[i] = key;
    best = greater(best, key);
  }
  return best;
}

template <bool kBounded>
INLINE void scan_many_bins(const Sums* cells, int n_bins, Sums missing, Sums total, int feature, const Scorer& scorer,
                           Candidate& best) {
  Window window;
  Candidate missing_left = Candidate::none();
  Sums running = {0, 0};
  for (int begin = 0; begin < n_bins; begin += kWindow) {
    int size = 0;
    window.grad[0] = running.grad, window.hess[0] = running.hess;
    for (int bin = begin, end = lesser(begin + kWindow, n_bins); bin < end; bin++) {
      const Sums cell = cells[bin];
      running = running + cell;
      window.grad[size + 1] = running.grad, window.hess[size + 1] = running.hess, window.bin[size] = bin;
      size += !is_empty(cell);
    }
    window.size = size;

    // Missing goes right: cut just above a bin. The lowest of equals wins.
    int key = score_window<kBounded>(window, 1, scorer, {0, 0}, total);
    if (bits_as<float>(flip(key)) > best.score()) {
      const int i = std::find(window.keys, window.keys + size, key) - window.keys;
      best = {u32(flip(key)), feature, window.bin[i] + 1, 0, {window.grad[i + 1], window.hess[i + 1]}};
    }
    if (is_empty(missing) || !size) continue;

    // Missing goes left: cut just below a bin. The highest of equals wins.
    key = score_window<kBounded>(window, 0, scorer, missing, total);
    if (bits_as<float>(flip(key)) >= missing_left.score()) {
      int i = size - 1;
      while (window.keys[i] != key) i--;
      missing_left = {u32(flip(key)), feature, window.bin[i], 1, missing + Sums{window.grad[i], window.hess[i]}};
    }
  }
  if (missing_left.score() > best.score()) best = missing_left;
}

// The same for a feature with too few bins to fill a vector. In a sparse table most have only one in use, and so no
// split that leaves enough on both sides.
template <bool kBounded>
INLINE void scan_few_bins(const Sums* cells, int n_bins, Sums missing, Sums total, int feature, const Scorer& scorer,
                          Candidate& best) {
  const auto offer = [&](Sums left, int cut, bool missing_left) {
    const float score = scorer.split<kBounded>(left, total - left);
    if (score > best.score()) best = {bits_as<u32>(score), feature, cut, missing_left, left};
  };
  Sums left = {0, 0};
  for (int bin = 0; bin < n_bins; bin++) {
    if (is_empty(cells[bin])) continue;
    left = left + cells[bin];
    if (float(total.hess - left.hess) >= scorer.penalties.min_hess) offer(left, bin + 1, false);
  }
  if (is_empty(missing)) return;
  left = left + missing;
  for (int bin = n_bins - 1; bin >= 0; bin--)
    if (!is_empty(cells[bin])) offer(left = left - cells[bin], bin, true);
}

template <bool kBounded>
INLINE void scan_feature(const Sums* cells, int n_bins, Sums missing, Sums total, int feature, const Scorer& scorer,
                         Candidate& best) {
  if (n_bins <= kFewBins) scan_few_bins<kBounded>(cells, n_bins, missing, total, feature, scorer, best);
  else scan_many_bins<kBounded>(cells, n_bins, missing, total, feature, scorer, best);
}

VECTORIZED void scan_chunk(const BestSplits& call, i64 job, i64 chunk) {
  const i64 model = job / call.batch;
  const SplitJob slots = call.jobs[job];
  Candidate best = Candidate::none();
  Sums* slot = call.pool.slot(model, slots.slot);
  const Sums* sibling = call.pool.slot(model, greater(slots.sibling, 0));
  const i64 begin = call.chunk_begin(chunk), end = call.chunk_begin(chunk + 1);
  int ready = slots.sibling >= 0 ? call.offsets[begin] : call.offsets[end];  // the cells before this need no subtraction
  for (i64 f = begin; f < end; f++) {
    const int n_bins = call.n_bins[f], width = call.offsets[f + 1] - call.offsets[f];
    const Sums* cells = slot + call.offsets[f];
    if (ready < call.offsets[f + 1]) {  // many narrow features at a time
      const int stop = lesser(greater(call.offsets[f + 1], ready + kWindow), call.offsets[end]);
      for (int i = ready; i < stop; i++) slot[i].grad -= sibling[i].grad, slot[i].hess -= sibling[i].hess;
      ready = stop;
    }
    if (!call.allowed[job * call.features + f]) continue;
    const Scorer scorer = {call.penalties[model], call.bounds[job], call.directions[f]};
    const Sums missing = width > n_bins ? cells[n_bins] : Sums{0, 0};
    if (scorer.is_bounded()) scan_feature<true>(cells, n_bins, missing, call.totals[job], f, scorer, best);
    else scan_feature<false>(cells, n_bins, missing, call.totals[job], f, scorer, best);
  }
  call.partial[job * call.chunks + chunk] = best;
}

}  // namespace

CPU_KERNEL(best_splits, BestSplits) {
  // Siblings are neighbours, and share a task because one reads the other's histogram.
  const i64 jobs = call.models * call.batch;
  std::vector<i64> pairs;
  for (i64 job = 0; job < jobs; job += 2)
    if (call.jobs[job].slot >= 0 || call.jobs[job + 1].slot >= 0) pairs.push_back(job);
  threads.run(pairs.size() * call.chunks, pairs.size() * call.offsets[call.features] * 3, [&](i64 task) {
    for (i64 first = pairs[task / call.chunks], job = first; job < first + 2; job++)
      if (call.jobs[job].slot >= 0) scan_chunk(call, job, task % call.chunks);
  });
  for (i64 job = 0; job < jobs; job++) {
    Candidate best = Candidate::none();
    for (i64 chunk = 0; chunk < call.chunks && call.jobs[job].slot >= 0; chunk++)
      if (const Candidate& other = call.partial[job * call.chunks + chunk]; other.beats(best)) best = other;
    call.best[job] = best;
  }
}
