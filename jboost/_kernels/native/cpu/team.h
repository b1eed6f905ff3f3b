// A team of one thread. ../team.h says what teams are for.
#pragma once
#include "../team.h"
#include "radix_sort.h"
#include "runtime.h"

struct Solo {
  static constexpr int rank() { return 0; }
  static constexpr int size() { return 1; }
  static void sync() {}

  template <class T>
  static T sum_before(T value, T& total) { return total = value, 0; }

  // Sorts the items by their upper halves.
  static void sort(u64* items, int count) {
    if (count < 256) return std::sort(items, items + count);
    thread_local std::vector<u64> spare;
    spare.resize(count);
    if (const u64* sorted = radix_sort(items, spare.data(), count); sorted != items) std::copy_n(sorted, count, items);
  }

  // Keeps the `count` drawn columns whose draws from this seed are the smallest.
  static void keep_smallest_draws(u8* drawn, int features, u32 seed, int count) {
    thread_local std::vector<u64> columns;  // a draw above its column
    columns.clear();
    for (int f = 0; f < features; f++)
      if (drawn[f]) columns.push_back(u64(draw(seed, f)) << 32 | f);
    const auto end = columns.begin() + lesser<i64>(count, columns.size());
    std::nth_element(columns.begin(), end, columns.end());
    std::for_each(end, columns.end(), [=](u64 column) { drawn[u32(column)] = 0; });
  }
};
