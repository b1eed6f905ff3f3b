// Sums values by leaf. leaf_sums.py has the reference.
#pragma once
#include "common.h"

struct LeafSums {
  const float* values;  // [trees, channels, rows]
  const int* leaves;    // [trees, rows]
  const int* powers;    // [trees, channels]
  Sums* sums;           // [trees, channels, nodes], zeroed: the whole parts, and 31 bits of the rest
  i64 trees, channels, rows, nodes;

  // Splits a scaled value into a whole part and 31 bits of the rest. A channel with a value that is not finite is thrown
  // away, so such a value only has to be kept from overflowing.
  INLINE static void split(float value, float scale, int& whole, int& rest) {
    const float scaled = fabsf(value) <= kLargestFloat ? lesser(greater(value * scale, -0x1p30f), 0x1p30f) : 0.f, rounded = rintf(scaled);
    whole = rounded, rest = (scaled - rounded) * 0x1p31f;
  }
};
