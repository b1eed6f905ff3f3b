// Finds the order in which best-first growth makes its splits. grower/best_first.py has the reference.
#pragma once
#include "common.h"

struct BestFirst {
  const int* children;  // [trees, entries, 2], negative for none
  const float* gains;   // [trees, entries]
  int* order;           // [trees, length]
  u64* scratch;         // [trees, scratch_words]
  i64 trees, entries, length, scratch_words;

  // A node is known by its place, 2 * (its parent's rank + 1) + side. Equal gains go to the lower place.
  INLINE u64 key(i64 tree, int entry, u32 place) const {
    return entry < 0 ? 0 : u64(ordered_bits(gains[tree * entries + entry])) << 32 | ~place;
  }
  INLINE int child(i64 tree, int entry, int side) const { return children[(tree * entries + entry) * 2 + side]; }
  INLINE int entry_of(i64 tree, u64 key) const {
    const u32 place = ~u32(key);
    return child(tree, place < 2 ? 0 : order[tree * length + place / 2 - 1], place & 1);
  }
};

// On a GPU, finds the order of a few small trees by comparing all pairs of their entries.
struct RankSplits {
  const int* nodes;    // [trees, entries]: the node that each entry splits
  const float* gains;  // [trees, entries]
  const int* count;    // [trees]
  int* order;          // [trees, length]
  i64 entries, length;
};
