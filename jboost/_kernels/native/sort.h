// Sorts keys on a CPU. sort.py has the reference.
#pragma once
#include "common.h"

struct Sort {
  const u32* keys;      // [batch, length]
  const int* payload;   // [batch, length]
  u32* sorted_keys;     // [batch, length]
  int* sorted_payload;  // [batch, length]
  i64 batch, length;
};

struct SortSegments {
  const u32* keys;   // [batch, length]
  const int* start;  // [batch, length]: where each key's segment begins
  int* order;        // [batch, length]
  i64 batch, length;
};
