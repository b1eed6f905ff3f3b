// Finds the best split of one categorical feature.
#pragma once
#include <utility>

#include "../splits.h"
#include "runtime.h"

inline void keep_better(Candidate& best, const Candidate& other) {
  if (other.score() > best.score()) best = other;
}

inline Candidate best_single(const Categories& categories) {
  Candidate best = Candidate::none();
  Sums missing = categories.total;
  for (int category = 0; category < categories.count; category++) missing = missing - categories.cells[category];
  // A tie goes to the first candidate, so those that repeat its sums are skipped. In a deep node, most categories are empty.
  bool tried_empty = false;
  for (int category = 0; category < categories.count; category++) {
    const Sums own = categories.cells[category];
    if (!own.grad && !own.hess && std::exchange(tried_empty, true)) continue;
    keep_better(best, categories.candidate(own, category, true));
    if (missing.grad || missing.hess) keep_better(best, categories.candidate(own + missing, category, false));
  }
  return best;
}

// Puts the first and the last `few` keys in their places.
inline void sort_ends(std::vector<u64>& keys, size_t few) {
  if (keys.size() <= 4 * few) return std::sort(keys.begin(), keys.end());
  std::partial_sort(keys.begin(), keys.begin() + few, keys.end());
  std::partial_sort(keys.rbegin(), keys.rbegin() + few, keys.rend() - few, std::greater());
}

inline Candidate best_in_order(const Categories& categories) {
  thread_local std::vector<u64> keys;
  keys.resize(categories.count);
  for (int category = 0; category < categories.count; category++) keys[category] = categories.key(category);
  sort_ends(keys, categories.tries + 1);
  Candidate best = Candidate::none();
  Sums first = {0, 0}, last = {0, 0};
  for (int k = 0; k < categories.tries; k++) {
    first = first + categories.cells[u32(keys[k])];
    keep_better(best, categories.candidate(first, u32(keys[k]), true));
  }
  for (int k = categories.count - 1; k >= categories.count - categories.tries; k--) {
    last = last + categories.cells[u32(keys[k])];
    keep_better(best, categories.candidate(categories.total - last, u32(keys[k - 1]), false));
  }
  return best;
}

inline Candidate best_split(const Categories& categories) {
  return categories.one_hot ? best_single(categories) : best_in_order(categories);
}
