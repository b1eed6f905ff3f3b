// The arguments of the kernels that grow trees. Each struct mirrors a call in tuned.py, field for field.
#pragma once
#include "gain.h"
#include "matrix.h"

struct CountExponents {
  const float *grad, *hess;  // [models, rows]
  int* counts;               // [models, 2, 256], zeroed
  i64 models, rows;
};

INLINE int exponent_field(float x) { return bits_as<u32>(x) >> 23 & 255; }

// A row's gradient and Hessian in fixed point. Floats hold whole numbers far past 32 bits in half the space.
struct alignas(8) Pair {
  float grad, hess;
};

INLINE Sums widen(Pair pair) { return {i64(pair.grad), i64(pair.hess)}; }

INLINE Pair quantize(float grad, float hess, Pair scale) {
  const float g = rintf(grad * scale.grad), h = rintf(hess * scale.hess);
  const bool finite = (fabsf(g) <= kLargestFloat) & (fabsf(h) <= kLargestFloat);
  return {finite ? g : 0.f, finite ? (hess > 0 ? greater(h, 1.f) : h) : 0.f};
}

// Where a node's rows lie. A left child (even id) fills its parent's range from the start and a right child from the
// end, in the buffer that the parent does not use.
struct alignas(16) Span {
  int parent_begin, parent_end, buffer, count;
};

struct RowIndex {
  int* order;   // [models, 2, rows]
  Span* spans;  // [models, nodes]
  i64 rows, nodes;

  INLINE Span& span(i64 model, int node) const { return spans[model * nodes + node]; }
  INLINE int* buffer(i64 model, int which) const { return order + (model * 2 + which) * rows; }
  INLINE int begin(i64 model, int node) const {
    const Span& s = span(model, node);
    return node & 1 ? s.parent_end - s.count : s.parent_begin;
  }
  INLINE const int* rows_of(i64 model, int node) const {
    return buffer(model, span(model, node).buffer) + begin(model, node);
  }
};

struct Pool {
  Sums* cells;  // [models, slots, size]
  i64 slots, size;

  INLINE Sums* slot(i64 model, int which) const { return cells + (model * slots + which) * size; }
};

struct StartTree {
  const float *grad, *hess;  // [models, rows]
  const Pair* scales;        // [models]
  const u8* keep_all;        // [models]: whether rows that add nothing may stay in the root
  Pair* pairs;               // [models, rows]
  RowIndex index;            // spans zeroed
  Sums* totals;              // [models], zeroed
  Sums* pool;                // [models, slots, cells]
  i64 cells_to_zero;         // of each model: all or none
  i64 models;
};

struct PartitionJob {
  int left, feature, threshold, flags;
  int node;  // negative for no job

  INLINE Route route() const { return {left, feature, threshold, flags}; }
};

struct Partition {
  Matrix bins;
  const PartitionJob* jobs;  // [models, batch]
  CategorySets sets;
  RowIndex index;
  i64 models, batch;
  i64 phases;  // on a GPU, the jobs go through the table side by side in this many parts, and so share the cache

  INLINE void open_children(i64 model, i64 job) const {
    const Span& parent = index.span(model, jobs[job].node);
    const int begin = index.begin(model, jobs[job].node);
    for (int side = 0; side < 2; side++) {
      Span& child = index.span(model, jobs[job].left + side);
      child.parent_begin = begin, child.parent_end = begin + parent.count, child.buffer = !parent.buffer;
    }
  }
};

// On a GPU, a copy of the columns that each model's tree has drawn, so that histograms read fewer tiles.
struct ColumnSample {
  u8* tiles;            // [models, room, rows, kTile], or null
  const int* features;  // [models, room * kTile], followed by -1
  const int* used;      // how many tiles: 0 if some model's columns do not fit
  i64 room;

  INLINE int tiles_used() const { return tiles ? *used : 0; }
  INLINE int feature(i64 model, int tile, int lane) const { return features[(model * room + tile) * kTile + lane]; }
  INLINE u8* tile(i64 model, int which, i64 rows) const { return tiles + (model * room + which) * rows * kTile; }
};

struct CopyColumns {
  Matrix bins;
  RowIndex index;
  ColumnSample sample;
};

struct Histogram {
  Matrix bins;
  const int* offsets;  // [features + 1]
  const Pair* pairs;   // [models, rows]
  const int* nodes;    // [models, batch], negative for no job
  const int* slots;    // [models, batch]
  const u8* in_tree;   // [models, features]: the cells of the others may be left as junk
  RowIndex index;
  Pool pool;
  i64* work_before;  // [models * batch + 1], scratch. On a GPU, null if the slots are zero already and the jobs few.
  i64 models, batch, features;
  i64 longest_whole;  // on a GPU, a job of at most this many rows is not divided among blocks
  i64 job_cost;       // on a GPU, beginning and ending a job takes as long as this many rows
  ColumnSample sample;

  INLINE bool needs(i64 model, i64 feature) const {
    return u64(feature) < u64(features) && in_tree[model * features + feature];
  }
  INLINE bool is_whole(int rows) const { return rows > 0 && rows <= longest_whole; }
  INLINE int rows_in(i64 job) const { return nodes[job] < 0 ? 0 : index.span(u32(job) / u32(batch), nodes[job]).count; }
  INLINE i64 work_in(i64 job) const { return rows_in(job) ? rows_in(job) + job_cost : 0; }
};

struct SplitJob {
  int slot;     // negative for no job
  int sibling;  // if not negative, `slot` holds the parent, less this slot is the node
  int keep;     // whether that difference must be stored
};

struct Candidate {
  i64 score_bits, feature, cut, missing_left;
  Sums left;

  INLINE static Candidate none() { return {bits_as<u32>(-infinity()), 0, 0, 0, {0, 0}}; }
  INLINE float score() const { return bits_as<float>(u32(score_bits)); }
  INLINE bool beats(const Candidate& other) const {
    return score() > other.score() || (score() == other.score() && feature < other.feature);
  }
};

struct BestSplits {
  const int* offsets;          // [features + 1]
  const int* n_bins;           // [features]
  const int* directions;       // [features]
  const SplitJob* jobs;        // [models, batch]
  const Sums* totals;          // [models, batch]
  const Bounds* bounds;        // [models, batch]
  const u8* allowed;           // [models, batch, features]
  const u8* in_tree;           // [models, features]: the cells of the others are junk
  const Penalties* penalties;  // [models]
  Pool pool;
  Candidate* partial;  // [models, batch, chunks], scratch
  Candidate* best;     // [models, batch]
  i64 models, batch, features, chunks;

  INLINE i64 chunk_begin(u32 chunk) const { return chunk * (u32(features) / u32(chunks)) + lesser(chunk, u32(features) % u32(chunks)); }
};

constexpr int kStages = 3;  // by tree, by level, by node

struct DrawColumns {
  const u32* seeds;   // [nodes, kStages]
  const int* counts;  // [nodes, kStages]
  u8* drawn;          // [nodes, features]
  i64 nodes, features;
};

struct BestFirst {
  const int* children;  // [models, entries, 2], negative for none
  const float* gains;   // [models, entries]
  int* order;           // [models, length]
  u64* scratch;         // [models, scratch_words]
  i64 models, entries, length, scratch_words;

  // A node is known by its place, 2 * (its parent's rank + 1) + side. Equal gains go to the lower place.
  INLINE u64 key(i64 model, int entry, u32 place) const {
    return entry < 0 ? 0 : u64(ordered_bits(gains[model * entries + entry])) << 32 | ~place;
  }
  INLINE int child(i64 model, int entry, int side) const { return children[(model * entries + entry) * 2 + side]; }
  INLINE int entry_of(i64 model, u64 key) const {
    const u32 place = ~u32(key);
    return child(model, place < 2 ? 0 : order[model * length + place / 2 - 1], place & 1);
  }
};
