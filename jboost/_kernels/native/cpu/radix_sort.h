// A stable sort of items that each hold a 32-bit key above a payload.
#pragma once
#include <utility>

#include "../common.h"

constexpr int kDigits = 4;

INLINE int digit(u64 item, int which) { return item >> (32 + 8 * which) & 255; }

// Sorts the items, and returns whichever buffer holds the result.
inline u64* radix_sort(u64* items, u64* spare, i64 length) {
  u32 counts[kDigits][256] = {};
  for (i64 i = 0; i < length; i++)
    for (int d = 0; d < kDigits; d++) counts[d][digit(items[i], d)]++;
  for (int d = 0; d < kDigits; d++) {
    if (counts[d][digit(items[0], d)] == length) continue;
    u32 next[256], total = 0;
    for (int value = 0; value < 256; value++) next[value] = total, total += counts[d][value];
    for (i64 i = 0; i < length; i++) spare[next[digit(items[i], d)]++] = items[i];
    std::swap(items, spare);
  }
  return items;
}
