// Reading one value of a table, and sending it left or right.
#pragma once
#include "common.h"

// Bin tiles, bin columns and rows of floats differ only in their strides.
struct Matrix {
  const void* data;
  i64 item_size, rows, tile_stride, feature_stride, row_stride;
};

template <class T>
struct DenseReader {
  Matrix matrix;

  INLINE const T* address(i64 row, u32 feature) const {
    return static_cast<const T*>(matrix.data) + feature / kTile * matrix.tile_stride +
           feature % kTile * matrix.feature_stride + row * matrix.row_stride;
  }
  INLINE T operator()(i64 row, u32 feature) const { return *address(row, feature); }
};

// Calls `body` with the reader that suits the matrix.
template <class Body>
INLINE void with_reader(const Matrix& matrix, Body body) {
  if (matrix.item_size == 1) body(DenseReader<u8>{matrix});
  else if (matrix.item_size == 2) body(DenseReader<u16>{matrix});
  else body(DenseReader<float>{matrix});
}

// One node, as `pack_routes` in tuned.py lays it out.
struct alignas(16) Route {
  int left;       // the right child is left + 1; negative at a leaf
  int feature;    // in range at leaves too
  int threshold;  // a bin, or the bits of a float
  int flags;      // bit 0: missing goes left; bit 1: categorical; above: the bin of missing values
};

// A bit per category and node. Categories whose bit is set go right.
struct CategorySets {
  const u32* bits;
  i64 words;

  INLINE CategorySets from(i64 node) const { return {bits + node * words, words}; }
  INLINE bool holds(i64 node, u32 category) const {
    return category / 32 < words && bits[node * words + category / 32] >> category % 32 & 1;
  }
};

INLINE bool goes_right(int bin, Route route, CategorySets sets, i64 node) {
  bool right = bin >= route.threshold;
  if (sets.words && route.flags & 2) right = sets.holds(node, bin);
  const bool missing = bin == route.flags >> 2;
  return (missing & !(route.flags & 1)) | (!missing & right);
}

INLINE bool goes_right(float x, Route route, CategorySets sets, i64 node) {
  bool right = canonical(x) >= bits_as<float>(route.threshold);
  if (sets.words && route.flags & 2) right = x >= 0 && x < 32.f * sets.words && sets.holds(node, u32(x));
  return right | ((x != x) & !(route.flags & 1));
}
