// Rounds the gradients and puts the rows in the root. grower/start_tree.py has the reference.
#pragma once
#include "growing.h"

INLINE Pair quantize(float grad, float hess, Pair scale) {
  const float g = rintf(grad * scale.grad), h = rintf(hess * scale.hess);
  const bool finite = (fabsf(g) <= kLargestFloat) & (fabsf(h) <= kLargestFloat);
  return {finite ? g : 0.f, finite ? (hess > 0 ? greater(h, 1.f) : h) : 0.f};
}

struct RoundPairs {
  const int* size;           // the numbers of rows and features that are not padding
  const float *grad, *hess;  // [trees, rows]
  const int* powers;         // [trees, 2]
  Pair* pairs;               // [trees, rows]
  Sums* totals;              // [trees], zeroed
  i64 trees, rows;

  INLINE Pair scale(i64 tree) const { return {times_power_of_two(1, powers[2 * tree]), times_power_of_two(1, powers[2 * tree + 1])}; }
};

// Puts the rows in the root. It is a call of its own, so that its results can take the memory of the gradients.
struct FillRoot {
  const int* size;       // the numbers of rows and features that are not padding
  const int* offsets;    // [features + 1]
  const Pair* pairs;     // [trees, rows]
  const u8* keep_all;    // [trees]: whether rows that add nothing may stay in the root
  const u8* counted;     // [owners, rows]: if not null, these are the rows of the root
  const Limits* limits;  // [owners], where owners = trees / channels
  RowIndex index;        // [owners]
  Pool pool;             // [trees]
  i64 trees, zero_pool;
  i64 channels;          // of a tree. Each counts as a tree here, but they share their rows.

  INLINE bool takes_all(i64 owner) const { return !counted && keep_all[owner]; }
  INLINE bool takes(i64 owner, i64 row) const {
    const i64 at = owner * index.rows + row;
    return counted ? counted[at] : (pairs[at].grad != 0) | (pairs[at].hess != 0);
  }
};
