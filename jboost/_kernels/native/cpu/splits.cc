// Finds the best splits of plain trees.
#include "categories.h"

namespace {

constexpr int kWindow = 512;

// Turns a float's bits into a signed integer that sorts as the float does, or back. The compiler can take a vector
// maximum of those.
INLINE int flip(int bits) { return bits ^ (bits >> 31 & 0x7fffffff); }

// Before AVX-512 no vector instruction converts 64-bit integers. One below 2^51 can be written into a double's mantissa.
INLINE float small_to_float(i64 x) {
  constexpr double kOffset = 0x1.8p52;
  return float(bits_as<double>(bits_as<u64>(kOffset) + x) - kOffset);
}

// Returns zero if both sums are below 2^50, so that a difference of two such is small too.
INLINE u64 excess(Sums sums) { return (u64(sums.grad + (1ll << 50)) | u64(sums.hess + (1ll << 50))) >> 51; }

// The cells of a feature that the tree has not drawn are junk, and may overflow.
INLINE Sums wrapping_difference(Sums a, Sums b) { return {i64(u64(a.grad) - b.grad), i64(u64(a.hess) - b.hess)}; }

// Collects one node's splits, of as many features as fill a window, and scores them in vectors. The first of equals wins.
class Search {
 public:
  INLINE Search(Scorer scorer, Sums total) : scorer_(scorer), total_(total) {}

  // Offers the splits of one feature, whose bins are the cells [begin, end).
  INLINE void offer(const Sums* cells, int begin, int end, Sums missing, int direction) {
    if (direction != scorer_.direction) score(), scorer_.direction = direction;
    const Sums present = sweep<false>(cells, begin, end - begin, {0, 0});
    if (!is_empty(missing)) sweep<true>(cells, end - 1, end - begin, present + missing);
  }

  INLINE Candidate finish(const int* offsets, i64 features) {
    score();
    if (best_place_ < 0) return Candidate::none();
    const int cell = best_place_ / 2, missing_left = best_place_ % 2;
    const i64 feature = std::upper_bound(offsets, offsets + features, cell) - offsets - 1;
    return {bits_as<u32>(best_score_), feature, cell - offsets[feature] + !missing_left, missing_left, best_left_};
  }

 private:
  // Cuts above each bin going up, with missing values on the right, or below each going down, with them on the left.
  // Empty bins repeat a split, and deep nodes are mostly empty.
  template <bool kMissingLeft>
  INLINE Sums sweep(const Sums* cells, int cell, int count, Sums left) {
    while (count) {
      if (size_ > kWindow / 2) score();
      int size = size_, turns = lesser(count, kWindow - size);
      for (count -= turns; turns--; cell += kMissingLeft ? -1 : 1) {
        const Sums sums = cells[cell];
        left = kMissingLeft ? left - sums : left + sums;
        grad_[size] = left.grad, hess_[size] = left.hess, places_[size] = 2 * cell + kMissingLeft;
        size += !is_empty(sums);
      }
      size_ = size;
    }
    return left;
  }

  INLINE void score() {
    const int key = scorer_.is_bounded() ? best_key<true, true>() : best_key<false, true>();
    if (const float score = bits_as<float>(flip(key)); score > best_score_) {
      const int i = std::find(keys_, keys_ + size_, key) - keys_;
      best_score_ = score, best_place_ = places_[i], best_left_ = {grad_[i], hess_[i]};
    }
    size_ = 0;
  }

  template <bool kBounded, bool kSmall>
  INLINE int best_key() {
    const auto to_float = [](i64 x) { return kSmall ? small_to_float(x) : float(x); };
    const Scorer scorer = scorer_;
    const Sums total = total_;
    int best = flip(bits_as<int>(-infinity()));
    u64 too_large = excess(total);
    for (int i = 0, size = size_; i < size; i++) {
      const Sums left = {grad_[i], hess_[i]}, right = total - left;
      const float score =
          scorer.split<kBounded>(to_float(left.grad), to_float(left.hess), to_float(right.grad), to_float(right.hess));
      keys_[i] = flip(bits_as<int>(score));
      best = greater(best, keys_[i]), too_large |= excess(left);
    }
    if constexpr (kSmall)
      if (too_large) return best_key<kBounded, false>();
    return best;
  }

  Scorer scorer_;
  Sums total_, best_left_ = {0, 0};
  float best_score_ = -infinity();
  int best_place_ = -1, size_ = 0;
  alignas(64) i64 grad_[kWindow], hess_[kWindow];  // the sums on the left side
  alignas(64) int places_[kWindow];                // twice the cell, plus one if missing values go left
  alignas(64) int keys_[kWindow];
};

INLINE Candidate scan_features(const BestSplits& call, i64 job, i64 begin, i64 end) {
  const i64 tree = job / call.batch;
  const int sibling_slot = call.nodes.sibling[job];
  const Sums total = call.nodes.sums[job];
  Sums* cells = call.pool.slot(tree, call.nodes.slot[job]);
  const Sums* sibling = call.pool.slot(tree, greater(sibling_slot, 0));
  // A heavy node has enough Hessian for two children, with a margin for rounding.
  const bool heavy = double(total.hess) >= 1.999 * call.penalties[tree].min_hess;
  if (!heavy && (sibling_slot < 0 || !call.is_kept(job))) return Candidate::none();
  int ready = sibling_slot >= 0 ? 0 : call.offsets[end];  // the cells before this need no subtraction
  Search search({call.penalties[tree], call.nodes.bounds[job], 0}, total);
  Candidate categorical = Candidate::none();
  for (i64 f = begin; f < end; f++) {
    if (!call.in_tree[tree * call.features + f]) continue;
    const int first = call.offsets[f], missing = first + call.n_bins[f], next = call.offsets[f + 1];
    if (ready < next) {  // many narrow features at a time
      const int stop = lesser(greater(next, first + kWindow / 4), call.offsets[end]);
      for (int i = greater(ready, first); i < stop; i++) cells[i] = wrapping_difference(cells[i], sibling[i]);
      ready = stop;
    }
    if (!heavy || !call.nodes.allowed[job * call.features + f]) continue;
    if (call.is_categorical(f)) keep_better(categorical, best_split(Categories(call, job, f)));
    else search.offer(cells, first, missing, missing < next ? cells[missing] : Sums{0, 0}, call.direction(f));
  }
  const Candidate numeric = search.finish(call.offsets, call.features);
  return categorical.beats(numeric) ? categorical : numeric;
}

void pick_best(const BestSplits& call, i64 job, i64 parts) {
  Candidate best = Candidate::none();
  for (i64 part = 0; part < parts; part++)
    if (const Candidate& other = call.partial_of(job)[part]; other.beats(best)) best = other;
  call.store(job, best);
  u32* bitset = call.best.categories + job * call.bitset_words;
  std::fill_n(bitset, call.bitset_words, 0);
  if (best.score() == -infinity() || !call.is_categorical(best.feature)) return;
  const Categories categories(call, job, best.feature);
  const u64 last = categories.key(best.cut);
  for (int i = 0; i < categories.count; i++) bitset[i / 32] |= u32(categories.goes_right(i, best, last)) << i % 32;
}

}  // namespace

CPU_KERNEL(best_splits, BestSplits) {
  // Siblings are neighbours, and share a task because one reads the other's histogram.
  const i64 features = call.size[1];
  const int* slots = call.nodes.slot;
  std::vector<i64> pairs;
  for (i64 job = 0; job < call.trees * call.batch; job += 2)
    if (slots[job] >= 0 || slots[job + 1] >= 0) pairs.push_back(job);
  i64 categories = 0;
  for (i64 f = 0; call.n_categories && f < features; f++) categories += call.n_categories[f];
  const i64 nanoseconds = pairs.size() * (call.offsets[features] * 3 + categories * 40);
  // One thread takes each node whole. Each further one gets eight tasks, to even out the load.
  const i64 wanted = ceil_div(8 * threads.worth(nanoseconds) - 7, greater<i64>(pairs.size(), 1));
  const i64 parts = lesser(wanted, lesser(ceil_div(features, 8), call.chunks));
  threads.run(pairs.size() * parts, nanoseconds, [&](i64 task) {
    const i64 part = task % parts, begin = part * features / parts, end = (part + 1) * features / parts;
    for (i64 first = pairs[task / parts], job = first; job < first + 2; job++) {
      if (slots[job] < 0) continue;
      call.partial_of(job)[part] = vectorized<scan_features>(call, job, begin, end);
      if (parts == 1) pick_best(call, job, 1);
    }
  });
  for (i64 job = 0; parts > 1 && job < call.trees * call.batch; job++)
    if (slots[job] >= 0) pick_best(call, job, parts);
}
