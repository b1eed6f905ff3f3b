// Turns a dense table into bins. binning.py has the reference.
#pragma once
#include "matrix.h"

// Says whether a value counts as missing: NaN does, and so does a code that is not one of the categories.
INLINE bool is_missing(float x, int n_categories) { return (x != x) | (n_categories && (x < 0 || x >= n_categories)); }

struct AssignBins {
  Matrix table;
  const float* edges;       // [features, n_edges]
  const int* n_bins;        // [features]
  const int* n_categories;  // [features]
  void* tiles;              // [n_tiles, rows, 32], zeroed
  void* columns;            // [features, rows], zeroed, or null
  i64 item_size, rows, features, n_edges;
};
