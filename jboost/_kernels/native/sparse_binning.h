// Finds the cuts and the bins of sparse tables. sparse_binning.py has the reference.
#pragma once
#include "matrix.h"

struct SparseCuts {
  Matrix table;
  const int* weights;       // [rows]: 0 outside the sample, and negative for a row that counts for nothing
  const int* n_categories;  // [features]: 0 unless categorical
  float* edges;             // [cells]
  int* n_bins;              // [features]
  int* offsets;             // [features + 1]
  i64 features, max_bin, cells;
};

struct AssignCells {
  const int* columns;   // [entries]
  const float* values;  // [entries]
  const float* edges;   // [cells]
  const int* n_bins;    // [features]
  const int* offsets;   // [features + 1]
  int* cells;           // [entries]
  i64 entries;

  INLINE void assign(i64 entry) const {
    const int first = offsets[columns[entry]], bins = n_bins[columns[entry]];
    const float x = canonical(values[entry]);
    cells[entry] = first + (x != x ? bins : last_at_most(edges + first, bins, x));
  }
};
