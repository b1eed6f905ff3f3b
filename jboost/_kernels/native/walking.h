// Sends rows down trees. walking.py has the reference.
// Children come after their parents and features are in range: `Routes.sanitized` sees to both.
#pragma once
#include "matrix.h"

struct Forest {
  const Route* routes;  // one tree after another
  CategorySets sets;
  i64 nodes;            // the most that a tree has
  const int* starts;    // each tree's first node and the last one's end, or null if every tree is padded to `nodes`

  INLINE i64 start(i64 tree) const { return starts ? starts[tree] : tree * nodes; }
  INLINE Forest from(i64 tree) const { return {routes + start(tree), sets.from(start(tree)), start(tree + 1) - start(tree), nullptr}; }

  // Returns the leaf that a row reaches in the first tree.
  template <class Reader>
  INLINE int leaf(const Reader& read, i64 row) const {
    int node = 0;
    for (Route route = routes[0]; route.left >= 0; route = routes[node])
      node = route.left + goes_right(read(row, route.feature), route, sets, node);
    return node;
  }
};

struct FindLeaves {
  Matrix matrix;
  const u8* columns;  // for a CPU: the same bins by column, or null
  Forest forest;
  void* leaves;  // [trees, rows]: 0 for padding
  i64 item_size, trees, rows;

  INLINE void store(i64 tree, i64 row, int leaf) const {
    const i64 at = tree * rows + row;
    if (item_size == 1) static_cast<u8*>(leaves)[at] = leaf;
    else if (item_size == 2) static_cast<u16*>(leaves)[at] = leaf;
    else static_cast<int*>(leaves)[at] = leaf;
  }
};

// The terms of linear leaves. ensembles.py has the reference.
struct LinearLeaves {
  const float* constant;        // for each node, or null
  const int* feature;           // [..., terms]
  const float *slope, *origin;  // [..., terms]
  i64 terms;

  template <class Reader>
  INLINE float at(i64 node, float plain, const Reader& read, i64 row, u32 features) const {
    float sum = constant[node];
    bool has_terms = false, is_finite = true;
    for (i64 term = node * terms; term < (node + 1) * terms; term++) {
      if (u32(feature[term]) >= features) continue;
      const float x = read(row, feature[term]);
      sum += slope[term] * (x - origin[term]), has_terms = true, is_finite &= fabsf(x) <= kLargestFloat;
    }
    return has_terms && is_finite ? sum : plain;
  }
};

struct SumLeaves {
  Matrix matrix;
  Forest forest;        // its trees are ordered by model, round, group and parallel tree
  const float* values;  // ordered by model, round, output, parallel tree and node, or if compact by output and node
  LinearLeaves linear;
  const int* n_rounds;  // [models]
  float* sums;          // [models, outputs, rows]: 0 for padding
  i64 models, rounds, outputs, parallel, rows;
  i64 groups;           // how many sets of outputs have trees of their own: 1 for vector leaves
  i64 output_stride;    // how far apart a vector leaf's values lie
  u64* steps;           // [n_steps], one for each node and each tree: scratch for cuda/staged_sums.cu, or null
  i64 block_rows;       // how many rows a block of that kernel keeps

  INLINE bool is_plain() const { return groups == outputs && !linear.terms; }
  INLINE void clear_padding() const {
    for (i64 which = 0, real = matrix.rows(); which < models * outputs; which++)
      for (i64 row = real; row < rows; row++) sums[which * rows + row] = 0;
  }
  INLINE i64 trees_used(i64 model) const { return lesser<i64>(n_rounds[model], rounds) * parallel; }
  INLINE i64 place(i64 model, i64 which, i64 count, int nth) const {
    return ((model * rounds + nth / int(parallel)) * count + which) * parallel + nth % int(parallel);
  }
  INLINE i64 tree(i64 model, i64 group, int nth) const { return place(model, group, groups, nth); }
  INLINE i64 first_value(i64 model, i64 output, int nth) const {
    if (groups == outputs) return forest.start(tree(model, output, nth));
    return (forest.starts ? forest.start(tree(model, 0, nth)) : place(model, 0, outputs, nth) * forest.nodes) + output * output_stride;
  }
  template <class Reader>
  INLINE float leaf_value(i64 at, const Reader& read, i64 row) const {
    return linear.terms ? linear.at(at, values[at], read, row, matrix.features()) : values[at];
  }
  // Returns what a tree with one constant in each leaf adds to a row.
  template <class Reader>
  INLINE float value(i64 tree, const Reader& read, i64 row) const {
    return values[forest.start(tree) + forest.from(tree).leaf(read, row)];
  }
};

// On a CPU, walks a few rows through a model's own arrays, and checks only the nodes that they reach.
struct SumUncheckedLeaves {
  const float* table;         // [rows, features]
  i64 rows, features;
  const int *left, *feature;  // ordered by model, round, output, parallel tree and node
  const float* threshold;
  const u8 *missing_left, *categorical;
  CategorySets sets;
  const int* starts;          // as in Forest
  const float* values;
  const int* n_rounds;        // [models]
  float* sums;                // [models, outputs, rows]
  i64 models, rounds, outputs, parallel, nodes;

  INLINE float leaf_value(i64 tree, const float* row) const {
    const i64 first = starts ? starts[tree] : tree * nodes, size = starts ? starts[tree + 1] - first : nodes;
    for (int node = 0;;) {
      const i64 at = first + node;
      const Route route = {left[at], feature[at], bits_as<int>(threshold[at]), Route::flags_of(missing_left[at], categorical[at], 0)};
      if (route.left <= 0) return values[at];
      if (route.left <= node || route.left >= size - 1 || route.feature < 0 || route.feature >= features) return bits_as<float>(0x7fc00000u);
      node = route.left + goes_right(row[route.feature], route, sets, at);
    }
  }
};
