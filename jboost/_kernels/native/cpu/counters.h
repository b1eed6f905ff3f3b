// Sums a tile in counters of half a cell's size. A counter is the gradients' sum plus 2^32 times the Hessians'.
#pragma once
#include <type_traits>

#include "../growing.h"

// A block of rows whose bins and gradient pairs are copied side by side.
template <class Bin>
struct RowBlock {
  static constexpr int kRows = 512;  // so many gradients of 22 bits about fill a counter

  alignas(64) Bin bins[kRows][kTile];
  alignas(64) Pair pairs[kRows];
  alignas(64) u64 packed[kRows];  // the pairs, as counters
  int size;

  // Returns a bound on how far these rows can move either half of a counter.
  INLINE float reach() {
    using Four = float __attribute__((vector_size(4 * sizeof(Pair)), may_alias));
    for (int i = size; i % 4; i++) pairs[i] = {0, 0};
    Four up = {}, down = {};
    for (int i = 0; i < size; i += 4) {
      const Four x = *reinterpret_cast<const Four*>(pairs + i), zero = {};
      up += x > zero ? x : zero, down -= x < zero ? x : zero;
    }
    const auto larger_half = [](const Four& x) { return greater(x[0] + x[2] + x[4] + x[6], x[1] + x[3] + x[5] + x[7]); };
    return greater(larger_half(up), larger_half(down)) * (1 + 0x1p-14f);  // more than rounding can have lost
  }

  // Packs each pair, which must be within 31 bits, into one counter.
  INLINE void pack() {
    for (int i = 0; i < size; i++) packed[i] = int(pairs[i].grad) + (u64(int(pairs[i].hess)) << 32);
  }
};

template <class Bin>
class Counters {
 public:
  static constexpr int kMostBins = sizeof(Bin) == 1 ? 256 : 2048;  // of a feature. Those that it lacks take no cache.
  static constexpr int kCapacity = 0x7fffff80;  // of each half, in either direction

  // Counts a block a few features at a time, so that their counters fit the nearest cache. Meanwhile it calls `fetch`
  // at an even pace, about once for each row.
  template <class Fetch>
  INLINE void add(const RowBlock<Bin>& block, int width, Fetch fetch) {
    const int passes = greater((width + 3) / 8, 1);  // of 8 features, but for the last
    for (int pass = 0; pass < passes; pass++) {
      const auto meanwhile = [&fetch, count = (4 + passes - 1 - pass) / passes] {
        for (int i = 0; i < count; i++) fetch();
      };
      add_features<kMostAtOnce>(block, 8 * pass, pass + 1 < passes ? 8 : width - 8 * pass, meanwhile);
    }
  }

  // Returns a bound on the size of a feature's sums.
  INLINE int peak(int feature, int bins) const {
    using Half = int __attribute__((may_alias));
    const Half* halves = reinterpret_cast<const Half*>(counters_[feature]);
    int most = 0;
    for (int i = 0; i < 2 * bins; i++) most = greater(most, abs(halves[i]));
    return most + 1;  // which a negative gradient has borrowed from its Hessian
  }

  // Adds a feature's counters to its cells, and leaves them at zero.
  INLINE void flush(int feature, int bins, Sums* __restrict cells) {
    u64* __restrict own = counters_[feature];
    for (int bin = 0; bin < bins; bin++) {
      const i64 grad = int(own[bin]), hess = int((own[bin] + (1u << 31)) >> 32);
      cells[bin].grad += grad, cells[bin].hess += hess, own[bin] = 0;
    }
  }

  INLINE void clear(int feature, int bins) { memset(counters_[feature], 0, bins * sizeof(u64)); }

 private:
  static constexpr int kStride = kMostBins + 8;  // or the features' first bins, often the commonest, would share a set of the cache
  static constexpr int kMostAtOnce = 12;  // a last pass of only a few features would wait for its stores to common bins

  // Counts some features of a block, and calls `meanwhile` every four rows.
  template <int kFeatures, class Meanwhile>
  INLINE void add_features(const RowBlock<Bin>& block, int first, int features, Meanwhile meanwhile) {
    if constexpr (kFeatures > 1)
      if (features < kFeatures) return add_features<kFeatures - 1>(block, first, features, meanwhile);
    u64(*__restrict counters)[kStride] = counters_ + first;
    const auto add_row = [&](int i) {
      const u64 pair = block.packed[i];
      std::conditional_t<sizeof(Bin) == 1, u32, u64> bins = 0;
#pragma GCC unroll 12
      for (int f = 0; f < kFeatures; f++, bins >>= 8 * sizeof(Bin)) {
        if (f % 4 == 0) memcpy(&bins, &block.bins[i][first + f], sizeof bins);
        counters[f][Bin(bins)] += pair;
      }
    };
    int i = 0;
    const int size = block.size;
    for (; i + 4 <= size; i += 4) meanwhile(), add_row(i), add_row(i + 1), add_row(i + 2), add_row(i + 3);
    for (; i < size; i++) add_row(i);
  }

  alignas(64) u64 counters_[kTile][kStride] = {};
};
