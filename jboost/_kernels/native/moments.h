// Finds the sums that a linear leaf is fitted from. moments.py has the reference.
#pragma once
#include "matrix.h"

constexpr int kVector = 8, kMaxTerms = 16;

struct LeafTerms {
  const int* feature;  // [trees, nodes, terms], followed by -1
  const int* leaves;   // [trees, rows]
  i64 trees, rows, nodes, terms;

  INLINE i64 leaf_of(i64 tree, i64 row) const { return tree * nodes + leaves[tree * rows + row]; }
  INLINE int terms_of(i64 leaf) const {
    int used = 0;
    while (used < terms && feature[leaf * terms + used] >= 0) used++;
    return used;
  }
};

struct GatherTerms : LeafTerms {
  Matrix matrix;
  const float* origin;       // [trees, nodes, terms]
  const float *grad, *hess;  // [trees, rows]
  float* columns;            // [trees, rows, 2 + terms]. A row that does not count begins with two zeros.
  int* largest;              // [trees, nodes, 2 + terms], zeroed: the bits of each column's largest magnitude
  int* counts;               // [trees, nodes], zeroed

  // Writes a row's columns for the terms that its leaf uses. Returns them, or null if the row does not count.
  template <class Reader>
  INLINE const float* gather(const Reader& read, i64 tree, i64 row, i64 leaf, int used) const {
    float* own = columns + (tree * rows + row) * (2 + terms);
    const float g = grad[tree * rows + row], h = hess[tree * rows + row];
    bool is_counted = row < matrix.rows() && (g != 0 || h != 0);
    for (int term = 0, count = is_counted ? used : 0; term < count; term++) {
      own[2 + term] = read(row, feature[leaf * terms + term]) - origin[leaf * terms + term];
      is_counted &= fabsf(own[2 + term]) <= kLargestFloat;
    }
    own[0] = is_counted ? g : 0, own[1] = is_counted ? h : 0;
    return is_counted ? own : nullptr;
  }
};

struct SumProducts : LeafTerms {
  const float* columns;  // [trees, rows, 2 + terms]
  const float* factors;  // [trees, nodes, 2 + terms]: powers of two that bring each column below 1
  const int* bits;       // [trees, nodes]
  i64* sums;             // [trees, nodes, terms + 2, width], zeroed
  i64 width;

  INLINE const float* columns_of(i64 tree, i64 row) const { return columns + (tree * rows + row) * (2 + terms); }
  INLINE double scaled(const float* own, i64 leaf, int column) const { return own[column] * factors[leaf * (2 + terms) + column]; }
  INLINE double unit(i64 leaf) const { return bits_as<double>(u64(bits[leaf] + 1023) << 52); }
};
