// The arguments of the binning kernels. Each struct mirrors a call in tuned.py, field for field.
#pragma once
#include "common.h"

struct AssignBins {
  const float* values;  // [rows, features]
  const float* edges;   // [features, n_edges]
  const int* n_bins;    // [features]
  void* tiles;          // [tiles, rows, kTile]
  i64 item_size, rows, features, n_edges;
};

constexpr u32 kNoValue = ~0u;

// A hash table per column. Its content does not depend on the order of insertion: keys ascend, each at or after its
// home, and the largest fall off the end.
struct DistinctValues {
  const float* values;  // [rows, features]
  const u8* counted;    // [rows]
  const u8* wanted;     // [features]
  u32* tables;          // [features, table_size], full of kNoValue
  i64 rows, features, homes, table_size;

  // `lower(slot, key)` is an atomic minimum that returns the old key.
  template <class Lower>
  INLINE void insert(i64 feature, float value, Lower lower) const {
    volatile u32* table = tables + feature * table_size;
    u32 key = ~mix(~bits_as<u32>(canonical(value)));  // only a NaN could give kNoValue
    if (key > table[table_size - 1]) return;
    for (i64 at = u64(key) * homes >> 32; at < table_size && key != kNoValue; at++) {
      u32 held = table[at];
      if (held > key) held = lower(const_cast<u32*>(table + at), key);
      if (held == key) return;
      key = greater(key, held);
    }
  }
};
