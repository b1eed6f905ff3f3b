#include "../level_splits.h"

#include "runtime.h"

namespace {

void keep_better(Candidate& best, const Candidate& other) {
  if (other.score() > best.score()) best = other;
}

Candidate best_single(const Levels& levels) {
  Candidate best = Candidate::none();
  Sums missing = levels.total;
  for (int level = 0; level < levels.count; level++) missing = missing - levels.cells[level];
  for (int level = 0; level < levels.count; level++) {
    keep_better(best, levels.candidate(levels.cells[level], level, true));
    keep_better(best, levels.candidate(levels.cells[level] + missing, level, false));
  }
  return best;
}

// Puts the first and the last `few` keys in their places.
void sort_ends(std::vector<u64>& keys, size_t few) {
  if (keys.size() <= 4 * few) return std::sort(keys.begin(), keys.end());
  std::partial_sort(keys.begin(), keys.begin() + few, keys.end());
  std::partial_sort(keys.rbegin(), keys.rbegin() + few, keys.rend() - few, std::greater());
}

Candidate best_in_order(const Levels& levels, std::vector<u64>& keys) {
  keys.resize(levels.count);
  for (int level = 0; level < levels.count; level++) keys[level] = levels.key(level);
  sort_ends(keys, levels.tries + 1);
  Candidate best = Candidate::none();
  Sums first = {0, 0}, last = {0, 0};
  for (int k = 0; k < levels.tries; k++) {
    first = first + levels.cells[u32(keys[k])];
    keep_better(best, levels.candidate(first, u32(keys[k]), true));
  }
  for (int k = levels.count - 1; k >= levels.count - levels.tries; k--) {
    last = last + levels.cells[u32(keys[k])];
    keep_better(best, levels.candidate(levels.total - last, u32(keys[k - 1]), false));
  }
  return best;
}

}  // namespace

CPU_KERNEL(level_splits, LevelSplits) {
  const i64 jobs = call.models * call.batch, live = std::count_if(call.slots, call.slots + jobs, [](int slot) { return slot >= 0; });
  i64 all_levels = 0;
  for (i64 nth = 0; nth < call.count; nth++) all_levels += call.categorical[nth].levels;
  threads.run(jobs, live * all_levels * 20, [&](i64 job) {
    std::vector<u64> keys;
    for (int nth = 0; nth < call.count && call.slots[job] >= 0; nth++) {
      const Levels levels(call, job, nth);
      Candidate& best = call.partial[job * call.count + nth] = Candidate::none();
      if (call.is_searched(job, nth)) best = levels.one_hot ? best_single(levels) : best_in_order(levels, keys);
    }
    const Candidate winner = call.best_of(job);
    const Levels levels(call, job, winner.feature);
    u32* set = call.sets + job * call.words;
    std::fill_n(set, call.words, 0);
    for (int level = 0; level < levels.count; level++) set[level / 32] |= u32(levels.goes_right(level, winner)) << level % 32;
    call.store(job, winner);
  });
}
