// Finds weighted quantiles of groups of rows. quantiles.py has the reference, and says what the arrays mean.
#pragma once
#include "common.h"

constexpr u32 kNoKey = ~0u;

struct BracketQuantiles {
  const u32* keys;       // [lists, rows]
  const float* weights;  // [lists, rows]
  const void* groups;    // [lists, rows]
  const int* fractions;  // [lists, 2]
  i64 group_bytes, lists, rows, n_groups;
  u32* ends;             // [lists, n_groups, 2], zeroed

  // The fields below serve a GPU, which finds the ends a digit at a time from the top.
  i64 digit_bits;
  u64* cells;            // [lists, n_groups, 2 * digits], zeroed: the weight of each next digit under `ends` so far
  u64* ranks;            // [lists, n_groups, 2], zeroed: the cumulative weight to reach among those rows
  int* settled;          // [lists, n_groups], zeroed: how many bits of `ends` are known

  INLINE u64 weight(i64 at) const { return weights[at] > 0 ? u64(i64(lesser(weights[at], 0x1p62f))) : 0; }

  // Returns a row's group, or -1 if the row does not count.
  INLINE int group(i64 at) const {
    const u32 group = group_bytes == 1   ? static_cast<const u8*>(groups)[at]
                      : group_bytes == 2 ? static_cast<const u16*>(groups)[at]
                                         : static_cast<const u32*>(groups)[at];
    return weights[at] >= 1 && group < n_groups ? int(group) : -1;
  }

  // Returns the cumulative weight at which a group's low (0) or high (1) end lies.
  INLINE u64 rank(i64 list, u64 total, int end) const {
    const u64 numerator = fractions[2 * list], denominator = greater(fractions[2 * list + 1], 1);
    const u64 rest = total % denominator * numerator, below = total / denominator * numerator + rest / denominator;
    return lesser(greater(below + (end || rest % denominator), u64(1)), total);
  }
};
