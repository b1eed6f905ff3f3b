// Sorting on a CPU. sort.py has the reference.
#pragma once
#include "common.h"

struct Sort {
  const u32* keys;  // [batch, length]
  const int* payload;
  u32* sorted_keys;
  int* sorted_payload;
  i64 batch, length;
};

struct SortSegments {
  const u32* keys;   // [batch, length]
  const int* start;  // of each key's segment
  int* order;
  i64 batch, length;
};
