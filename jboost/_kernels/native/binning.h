// Turns a dense table into bins. binning.py has the reference.
#pragma once
#include "matrix.h"

// Whether a value counts as missing in a column with so many categories, or none.
INLINE bool is_missing(float x, int n_categories) { return (x != x) | (n_categories && (x < 0 || x >= n_categories)); }

struct AssignBins {
  Matrix table;
  const float* edges;       // [features, n_edges]
  const int* n_bins;        // [features]
  const int* n_categories;  // [features]
  void* tiles;              // [tiles, rows, kTile]
  void* columns;            // [features, rows], or null
  i64 item_size, rows, features, n_edges;
};
