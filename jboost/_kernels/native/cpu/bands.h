// Sends bands of rows of floats down trees. Near the root, every split is tried on whole vectors of rows, which beats
// looking one up for each row. Further down, the rows take steps.
#pragma once
#include "abreast.h"
#include "mixed_steps.h"

constexpr int kBand = 64;  // rows whose keys lie side by side
constexpr int kMaxTopDepth = 6;

// The top levels of a tree, filled out to a complete tree. Split i has the children 2i + 1 and 2i + 2.
struct TopLevels {
  // A `Step` whose range is shifted by 2^31, since only the widest vectors compare unsigned numbers in one instruction.
  struct Split {
    u32 offset, first;
    int span;
    u32 apart;  // another key that goes right: that of missing values, or else one in the range
  };

  int depth = 0;
  std::vector<Split> splits;
  std::vector<int> ends;  // for each way through the splits: its node in bytes, or with `has_values` its leaf's value
  bool has_values = false;
  bool has_flags = false;  // whether any step of the whole tree has `kMissingApart`
};

// A level costs twice as much as the one above. The last one of a tree is worth more, since it saves looking up values.
inline int top_depth(int tree_depth) {
  const int most = widest_vectors() == Vectors::kAvx512 ? kMaxTopDepth : has_wide_vectors() ? 5 : 4;
  return tree_depth <= most ? tree_depth : most - 1;
}

inline TopLevels top_levels_of(const Step* steps, int tree_depth, bool steps_have_values) {
  constexpr u32 kShift = 1u << 31;
  const int depth = top_depth(tree_depth), n_splits = (1 << depth) - 1;
  TopLevels top = {depth, std::vector<TopLevels::Split>(n_splits), {}, steps_have_values && depth == tree_depth};
  int places[2 << kMaxTopDepth] = {};  // in bytes
  for (int i = 0; i < n_splits; i++) {
    const Step step = steps[places[i] / sizeof(Step)];
    const int left = step.left & ~kMissingApart;
    top.splits[i] = {step.offset, step.first ^ kShift, int(step.span ^ kShift), step.left & kMissingApart ? kMissingKey : step.first};
    places[2 * i + 2] = left + sizeof(Step);
    places[2 * i + 1] = step.span == ~0u ? places[2 * i + 2] : left;  // no row goes left at a leaf
  }
  top.ends.assign(places + n_splits, places + 2 * n_splits + 1);
  if (top.has_values)
    for (int& end : top.ends) end = steps[end / sizeof(Step)].first;
  return top;
}

// Lays rows of floats out as [band][column][row of the band]. The columns are the features' keys, and then, if there are
// twice as many, their keys for sets.
INLINE void write_keys(const float* values, i64 rows, i64 features, i64 columns, u32* keys) {
  for (i64 row = 0; row < rows; row++)
    for (i64 f = 0; f < features; f++)
      keys[(row / kBand * columns + f) * kBand + row % kBand] = bits_as<u32>(values[row * features + f]);
  for (i64 band = 0; band < rows; band += kBand) {
    u32 *own = keys + band * columns, *for_sets = own + features * kBand;
    for (i64 i = 0; i < (columns - features) * kBand; i++) for_sets[i] = set_key_of(bits_as<float>(own[i]));
    for (i64 i = 0; i < features * kBand; i++) own[i] = key_of(bits_as<float>(own[i]));
  }
}

// Takes rows through top levels, four vectors of `kBytes` at a time.
template <int kBytes, bool kHasFlags>
struct TopWalker {
  typedef int Ints __attribute__((vector_size(kBytes)));
  typedef u32 Keys __attribute__((vector_size(kBytes), aligned(4), may_alias));
  typedef float Floats __attribute__((vector_size(kBytes), aligned(4), may_alias));
  static constexpr int kVectors = 4, kRows = kVectors * kBytes / 4;

  // Finds the end that each row would reach from one split.
  template <int kDepth, int kSplit>
  static INLINE void choose(const TopLevels::Split* splits, const int* ends, const u32* keys, Ints* chosen) {
    if constexpr (kSplit >= (1 << kDepth) - 1) {
      for (int i = 0; i < kVectors; i++) chosen[i] = Ints{} + ends[kSplit + 1 - (1 << kDepth)];
    } else {
      Ints right[kVectors];
      choose<kDepth, 2 * kSplit + 1>(splits, ends, keys, chosen);
      choose<kDepth, 2 * kSplit + 2>(splits, ends, keys, right);
      const TopLevels::Split split = splits[kSplit];
      const Keys* own = reinterpret_cast<const Keys*>(keys + split.offset);
      for (int i = 0; i < kVectors; i++) {
        Ints place = Ints(own[i] - split.first);
        // GCC would merge two choices of one child into a form that it works out lane by lane.
        if constexpr (kHasFlags) place = own[i] == split.apart ? Ints(Keys{} + (1u << 31)) : place;
        chosen[i] = place > split.span ? chosen[i] : right[i];
      }
    }
  }

  // Adds each row's value to `sums` if the top has values, and otherwise leaves each row's node in `at`.
  template <int kDepth = kMaxTopDepth>
  static INLINE void pass(const TopLevels& top, const u32* keys, float* sums, u32* at) {
    if constexpr (kDepth > 0)
      if (top.depth < kDepth) return pass<kDepth - 1>(top, keys, sums, at);
#pragma GCC unroll 1
    for (int row = 0; row < kBand; row += kRows) {
      Ints chosen[kVectors];
      choose<kDepth, 0>(top.splits.data(), top.ends.data(), keys + row, chosen);
      for (int i = 0; i < kVectors; i++)
        if (top.has_values) reinterpret_cast<Floats*>(sums + row)[i] += Floats(chosen[i]);
        else reinterpret_cast<Keys*>(at + row)[i] = Keys(chosen[i]);
    }
  }
};

template <bool kHasFlags>
void pass_top_levels(const TopLevels& top, const u32* keys, float* sums, u32* at) {
#ifdef __x86_64__
  if (widest_vectors() == Vectors::kAvx512) return with_avx512<TopWalker<64, kHasFlags>::template pass<>>(top, keys, sums, at);
  if (widest_vectors() == Vectors::kAvx2) return with_avx2<TopWalker<32, kHasFlags>::template pass<>>(top, keys, sums, at);
#endif
  TopWalker<16, kHasFlags>::pass(top, keys, sums, at);
}

// A forest in the form that bands of rows walk. A tree that splits by a set of categories with gaps is a `MixedTree`.
// Where a leaf adds one number, its step holds that in `first`, which a leaf has no other use for. That saves a cache miss.
class BandForest {
 public:
  BandForest(const SumLeaves& call, const Threads& threads) : layout_(call.forest), has_values_(call.is_plain()) {
    const i64 trees = call.rounds * call.groups * call.parallel;
    const auto trees_used = [&](i64 model) { return call.trees_used(model) * call.groups; };
    const auto offset_of = [](int feature) { return feature * kBand; };
    forest_ = steps_of<Step, u32>(call.forest, call.models, trees, trees_used, threads, offset_of);
    tops_.resize(call.models * trees), mixed_.resize(call.forest.sets.bitset_words ? tops_.size() : 0);
    threads.run(tops_.size(), 200 * call.models * trees_used(0), [&](i64 tree) {
      if (tree % trees >= trees_used(tree / trees)) return;
      const i64 start = call.forest.start(tree), nodes = nodes_in_use(call.forest.from(tree));
      Step* steps = &forest_.steps[start];
      if (!write_category_steps(call.forest.from(tree), steps, offset_of)) {
        mixed_[tree] = mixed_tree_of(call.forest.from(tree), steps, [&](int f) { return offset_of(call.matrix.features() + f); });
        return;
      }
      for (int node = 0; has_values_ && node < nodes; node++)
        if (call.forest.routes[start + node].left < 0) steps[node].first = bits_as<u32>(call.values[start + node]);
      tops_[tree] = top_levels_of(steps, forest_.depths[tree], has_values_);
      tops_[tree].has_flags = std::any_of(steps, steps + nodes, [](Step step) { return step.left & kMissingApart; });
    });
    const bool has_mixed = std::any_of(mixed_.begin(), mixed_.end(), [](const MixedTree& tree) { return !tree.steps.empty(); });
    columns_ = call.matrix.features() * (1 + has_mixed);
  }

  i64 key_columns() const { return columns_; }
  bool has_plain_steps(i64 tree) const { return !tops_[tree].ends.empty(); }

  // Estimates how long a tree takes for each of many rows.
  int nanoseconds(i64 tree) const { return 1 + forest_.depths[tree] - tops_[tree].depth; }

  // Sends the first rows of a block down one tree. It either adds their leaves' values to `sums`, or else
  // calls found(row, leaf). It may do so for the other rows of the last band too.
  template <class Found>
  void walk(i64 tree, const u32* keys, int rows, float* sums, Found found) const {
    if (!has_plain_steps(tree)) return walk_mixed(tree, keys, rows, found);
    const TopLevels& top = tops_[tree];
    const Step* steps = &forest_.steps[layout_.start(tree)];
    // With few rows, most steps would be cache misses. So each group fetches a part of the tree that follows in memory.
    const i64 next = lesser<i64>(tree + 1, tops_.size() - 1);
    const Step *ahead = &forest_.steps[layout_.start(next)], *end = ahead + layout_.from(next).nodes;
    for (int band = 0; band < rows; band += kBand) {
      alignas(64) u32 at[kBand];
      (top.has_flags ? pass_top_levels<true> : pass_top_levels<false>)(top, keys + band * columns_, sums + band, at);
      for (int row = 0; !top.has_values && row < lesser(kBand, rows - band); row += kGroup) {
        for (int line = 0; line < 48 && ahead < end; line++, ahead += 64 / sizeof(Step)) __builtin_prefetch(ahead, 0, 2);
        const auto descend_to = [&](auto at_leaf) {
          descend_any<1>(top.has_flags, [=](int) { return steps; }, forest_.depths[tree] - top.depth, keys + band * columns_ + row,
                         at + row, at_leaf);
        };
        if (has_values_) descend_to([=](int i, int leaf) { sums[band + row + i] += bits_as<float>(steps[leaf].first); });
        else descend_to([=](int i, int leaf) { found(band + row + i, leaf); });
      }
    }
  }

  // Finds one row's leaves in a group of trees, which must all have plain steps, and the leaves' values if they add one number.
  void walk_row(const i64* trees, const u32* keys, int* leaves, float* values) const {
    const Step* roots[kGroup];
    int depth = 0;
    bool has_flags = false;
    for (int i = 0; i < kGroup; i++) {
      roots[i] = &forest_.steps[layout_.start(trees[i])];
      depth = greater(depth, forest_.depths[trees[i]]), has_flags |= tops_[trees[i]].has_flags;
    }
    descend_any<0>(has_flags, [&](int i) { return roots[i]; }, depth, keys, nullptr,
                   [&](int i, int leaf) { leaves[i] = leaf, values[i] = bits_as<float>(roots[i][leaf].first); });
  }

 private:
  template <class Found>
  void walk_mixed(i64 tree, const u32* keys, int rows, Found found) const {
    const MixedStep* steps = mixed_[tree].steps.data();
    for (int row = 0; row < rows; row += kGroup)
      descend<1>([=](int) { return steps; }, forest_.depths[tree], keys + row / kBand * kBand * columns_ + row % kBand, nullptr,
                 [&](int i, int leaf) { found(row + i, leaf); });
  }

  template <int kStride, class... Arguments>
  static INLINE void descend_any(bool has_flags, Arguments... arguments) {
    has_flags ? descend<kStride, true>(arguments...) : descend<kStride, false>(arguments...);
  }

  Forest layout_;
  bool has_values_;
  StepForest<Step> forest_;
  std::vector<TopLevels> tops_;
  std::vector<MixedTree> mixed_;  // empty for a tree that has plain steps
  i64 columns_;
};
