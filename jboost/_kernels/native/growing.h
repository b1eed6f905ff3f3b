// The records that the kernels which grow trees pass to each other. grower/growing.py describes the same arrays.
#pragma once
#include "gain.h"
#include "matrix.h"

// A row's gradient and Hessian in fixed point. Floats hold whole numbers far past 32 bits in half the space.
struct alignas(8) Pair {
  float grad, hess;
};

INLINE Sums widen(Pair pair) { return {i64(pair.grad), i64(pair.hess)}; }

// The place of a node's rows in a tree's two buffers. A left child (even id) fills its parent's range from the start
// and a right child from the end, in the buffer that the parent does not use.
struct alignas(16) Span {
  int parent_begin, parent_end, buffer, count;
};

constexpr int kInOrder = 2;  // on a GPU, the buffer of a root that holds every row: its list is never written

// The list of each node's rows.
struct RowIndex {
  int* order;   // [..., 2, rows]
  Span* spans;  // [..., nodes], zeroed
  i64 rows, nodes;

  INLINE Span& span(i64 tree, int node) const { return spans[tree * nodes + node]; }
  INLINE int* buffer(i64 tree, int which) const { return order + (tree * 2 + which) * rows; }
  INLINE int begin(i64 tree, int node) const {
    const Span& s = span(tree, node);
    return node & 1 ? s.parent_end - s.count : s.parent_begin;
  }
  INLINE const int* rows_of(i64 tree, int node) const {
    return buffer(tree, span(tree, node).buffer) + begin(tree, node);
  }
};

// The slots that hold the nodes' histograms.
struct Pool {
  Sums* cells;  // [..., slots, size]
  i64 slots, size;

  INLINE Sums* slot(i64 tree, int which) const { return cells + (tree * slots + which) * size; }
};

struct Limits {
  int max_depth, max_splits;
  int tree_columns, depth_columns, node_columns;
  int max_cat_to_onehot, max_cat_threshold;
};

// The splits found so far. Entry e splits a node into the nodes 2e and 2e + 1.
struct SplitTable {
  int *node, *depth;           // [..., entries]
  u32* path;                   // [..., entries]
  int* slot;                   // [..., entries]
  float* gain;                 // [..., entries]
  int *feature, *cut, *flags;  // [..., entries]
  u32* categories;             // [..., entries, bitset_words]
  Sums* sums;                  // [..., entries, 2]
  Bounds* bounds;              // [..., entries, 2]
  int* count;                  // [...]
  i64 entries, bitset_words;

  INLINE i64 at(i64 tree, int entry) const { return tree * entries + entry; }
  INLINE Route route(i64 tree, int entry) const {
    return {2 * entry, feature[at(tree, entry)], cut[at(tree, entry)], flags[at(tree, entry)]};
  }
  INLINE CategorySets sets() const { return {categories, bitset_words, nullptr, 0}; }
};

// The nodes that a step searches, with siblings side by side.
struct Nodes {
  int *id, *depth;  // [...]
  u32* path;        // [...]
  int* slot;        // [...]: negative where there is no node, and then the other fields are junk
  int* sibling;     // [...]: if not negative, `slot` holds the parent's histogram, and this slot is to be subtracted
  Sums* sums;       // [...]
  Bounds* bounds;   // [...]
  u8* allowed;      // [..., features]
};

// The best split of each searched node, or of each part of its features.
struct BestCandidates {
  float* score;        // [...]
  int *feature, *cut;  // [...]
  u8* missing_left;    // [...]
  Sums* left_sums;     // [...]
  u32* categories;     // [..., bitset_words]
};
