// Finds the leaves of a small tree by trying every split on whole vectors of rows, from columns of bytes.
#pragma once
#include <stdint.h>

#include "../walking.h"
#include "runtime.h"

// Leaves are numbered from left to right, and a row carries the number of the first leaf below its node.
class RangeTests {
 public:
  static constexpr int kRows = 512;  // rows that are tested at a time

  explicit RangeTests(const Forest& tree) { is_small_ = add(tree, 0); }

  // Says whether the tree is so small that trying every split beats a walk.
  bool pays() const { return is_small_; }

  // Calls found(i, node) for kRows rows, whose bins begin at `columns` and lie `stride` apart from feature to feature.
  template <class Found>
  INLINE void run(const u8* columns, i64 stride, Found found) const {
    // Columns often lie a power of two apart, and would then push each other out of the cache.
    alignas(64) u8 leaf[kRows] = {}, near[kMostFeatures][kRows];
    for (size_t i = 0; i < features_.size(); i++) {
      const u8* __restrict bins = columns + features_[i] * stride;
      for (int row = 0; row < kRows; row++) near[i][row] = bins[row] - 128;  // vectors compare signed bytes in one step
      for (int line = 0; line < kRows; line += 64) __builtin_prefetch(bins + kRows + line, 0, 1);
    }
    for (const Test test : tests_) {
      const u8* __restrict bins = near[test.column];
      const int8_t last = test.span - 128;
      for (int i = 0; i < kRows; i++) leaf[i] = (leaf[i] == test.from) & (int8_t(bins[i] - test.first) <= last) ? test.to : leaf[i];
    }
    for (int i = 0; i < kRows; i++) found(i, nodes_[leaf[i]]);
  }

 private:
  static constexpr size_t kMostFeatures = 96;

  // Rows whose bins lie in [first, first + span] go right. A split of categories may need several.
  struct Test {
    u8 column, first, span, from, to;
  };

  static size_t most_tests() { return widest_vectors() == Vectors::kAvx512 ? 384 : has_wide_vectors() ? 256 : 80; }

  bool add(const Forest& tree, int node) {
    const Route route = tree.routes[node];
    if (leaves_ == 256 || ++visited_ > 512) return false;
    if (route.left < 0) return nodes_[leaves_++] = node, true;
    const size_t begin = tests_.size(), column = std::find(features_.begin(), features_.end(), route.feature) - features_.begin();
    if (column == kMostFeatures) return false;
    if (column == features_.size()) features_.push_back(route.feature);
    const auto add_range = [&](int first, int last) {
      if (first <= last) tests_.push_back({u8(column), u8(first), u8(last - first), u8(leaves_), 0});
    };
    const int missing = route.flags >> 2, last = lesser(missing - (route.flags & 1), 255);
    if (!tree.sets.bitset_words || !(route.flags & 2)) add_range(std::clamp(route.threshold, 0, missing), last);
    else
      for (int first = 0, bin = 0; bin <= last + 1; bin++)
        if (bin > last || !goes_right(bin, route, tree.sets, node)) add_range(first, bin - 1), first = bin + 1;
    const size_t end = tests_.size();
    if (end > most_tests() || !add(tree, route.left)) return false;
    for (size_t i = begin; i < end; i++) tests_[i].to = leaves_;
    return add(tree, route.left + 1);
  }

  std::vector<Test> tests_;    // parents first
  std::vector<int> features_;  // the features of the columns that the tests read
  int nodes_[256], leaves_ = 0, visited_ = 0;
  bool is_small_;
};
