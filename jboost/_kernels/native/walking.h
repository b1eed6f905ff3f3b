// The arguments of the kernels that send rows down trees. Each struct mirrors a call in tuned.py, field for field.
// Children come after their parents and features are in range: `Routes.sanitized` sees to both.
#pragma once
#include "matrix.h"

struct Forest {
  const Route* routes;  // [trees, nodes]
  CategorySets sets;
  i64 nodes;

  INLINE Forest from(i64 tree) const { return {routes + tree * nodes, sets.from(tree * nodes), nodes}; }

  // The leaf of the first tree that a row ends in.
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
  Forest forest;
  void* leaves;  // [trees, rows]
  i64 item_size, trees;

  INLINE void store(i64 tree, i64 row, int leaf) const {
    const i64 at = tree * matrix.rows + row;
    if (item_size == 1) static_cast<u8*>(leaves)[at] = leaf;
    else if (item_size == 2) static_cast<u16*>(leaves)[at] = leaf;
    else static_cast<int*>(leaves)[at] = leaf;
  }
};

struct SumLeaves {
  Matrix matrix;
  Forest forest;        // [models, rounds, outputs, parallel] trees
  const float* values;  // per tree and node
  const int* n_rounds;  // [models]
  float* sums;          // [models, outputs, rows]
  i64 models, rounds, outputs, parallel;

  INLINE i64 trees_used(i64 model) const { return lesser<i64>(n_rounds[model], rounds) * parallel; }
  INLINE i64 tree(i64 model, i64 output, int nth) const {
    return ((model * rounds + nth / int(parallel)) * outputs + output) * parallel + nth % int(parallel);
  }
  template <class Reader>
  INLINE float value(i64 tree, const Reader& read, i64 row) const {
    return values[tree * forest.nodes + forest.from(tree).leaf(read, row)];
  }
};
