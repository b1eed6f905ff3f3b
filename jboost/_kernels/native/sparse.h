// The arguments of the kernels for sparse tables. Each struct mirrors a call in tuned.py or sparse_binning.py.
#pragma once
#include "growing.h"

struct SparseCuts {
  Matrix table;
  const int* weights;  // [rows]: 0 outside the sample, and negative for a row that counts for nothing
  const int* levels;   // [features]: 0 unless categorical
  float* edges;        // [room]
  int* n_bins;         // [features]
  int* offsets;        // [features + 1]
  i64 features, max_bin, room;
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

struct SparseHistogram : Histogram {
  Sums* totals;  // [models, batch], zeroed

  INLINE Sums* cells_of(i64 job) const { return pool.slot(job / batch, slots[job]); }

  // What a feature's stored entries lack of the node's total belongs to the rows that store nothing.
  INLINE void add_absent(Sums* cells, Sums total, i64 feature) const {
    for (int cell = offsets[feature], end = offsets[feature + 1]; cell < end; cell++) total = total - cells[cell];
    Sums& absent = cells[offsets[feature] + static_cast<const int*>(bins.absent)[feature]];
    absent = absent + total;
  }
};
