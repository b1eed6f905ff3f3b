// Sums the gradient pairs of some nodes by bin. grower/histogram.py has the reference.
#pragma once
#include "growing.h"

// A copy of the columns that each tree has sampled, so that histograms read fewer tiles.
struct ColumnSample {
  u8* tiles;            // [..., capacity, rows, 32], or null
  const int* features;  // [..., capacity * 32], followed by -1
  const int* used;      // how many tiles are in use: 0 if some tree's columns do not fit
  i64 capacity;

  INLINE int tiles_used() const { return tiles ? *used : 0; }
  INLINE const int* features_of(i64 tree, int tile) const { return features + (tree * capacity + tile) * kTile; }
  INLINE int feature(i64 tree, int tile, int lane) const { return features_of(tree, tile)[lane]; }
  INLINE u8* tile(i64 tree, int which, i64 rows) const { return tiles + (tree * capacity + which) * rows * kTile; }
};

struct CopyColumns {
  Matrix bins;
  RowIndex index;       // [trees]
  ColumnSample sample;  // [trees]
  i64 trees;
};

struct Histogram {
  Matrix bins;
  const int* offsets;         // [features + 1]
  const Pair* pairs;          // [trees, rows]
  const int* nodes;           // [trees, batch], negative for no job
  const int* slots;           // [trees, batch]
  const u8* in_tree;          // [trees, features]: the cells of the features that it leaves out may be junk
  RowIndex index;
  Pool pool;                  // [trees]
  i64* work_before;           // [trees * batch + 1], scratch. On a GPU, null if the slots are zero already and the jobs few.
  i64 trees, batch, features;
  i64 channels;               // of a tree. Each counts as a tree here, but they share their rows and their column sample.
  i64 max_rows_of_one_block;  // on a GPU, a job of at most this many rows is not divided among blocks
  i64 job_cost;               // on a GPU, beginning and ending a job takes as long as this many rows
  ColumnSample sample;

  INLINE bool needs(i64 tree, i64 feature) const {
    return u64(feature) < u64(features) && in_tree[tree * features + feature];
  }
  INLINE i64 owner(i64 tree) const { return channels == 1 ? tree : u32(tree) / u32(channels); }
  INLINE bool is_whole(int rows) const { return rows > 0 && rows <= max_rows_of_one_block; }
  INLINE int rows_in(i64 job) const { return nodes[job] < 0 ? 0 : index.span(owner(u32(job) / u32(batch)), nodes[job]).count; }
  INLINE i64 work_in(i64 job, u32 unit) const { return rows_in(job) ? (rows_in(job) + unit - 1) / unit + u32(job_cost) / unit : 0; }
};

struct SparseHistogram : Histogram {
  Sums* totals;  // [trees, batch], zeroed

  INLINE Sums* cells_of(i64 job) const { return pool.slot(job / batch, slots[job]); }

  // Gives the rows that store nothing whatever a feature's stored entries lack of the node's total.
  INLINE void add_absent(Sums* cells, Sums total, i64 feature) const {
    for (int cell = offsets[feature], end = offsets[feature + 1]; cell < end; cell++) total = total - cells[cell];
    Sums& absent = cells[offsets[feature] + static_cast<const int*>(bins.absent)[feature]];
    absent = absent + total;
  }
};
