// Reads one value of a table, and sends it left or right at a node.
#pragma once
#include "common.h"

// A dense or sparse table of values or bins. tables.py and sparse.py describe them.
struct Matrix {
  const void* data;
  const int* size;     // the numbers of rows and features that are not padding
  i64 item_size;
  i64 tile_stride, feature_stride, row_stride;  // of dense bins, which lie in tiles or in columns
  const int* starts;   // where each row's entries begin. From here on, all is null unless the table is sparse.
  const int* keys;     // each entry's column if `data` holds its value, or else its cell
  const void* absent;  // for each feature, the value or bin of the rows that store nothing
  const int* offsets;  // where each feature's cells begin, for bins alone

  INLINE i64 rows() const { return size[0]; }
  INLINE i64 features() const { return size[1]; }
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

// Reads a table of floats, whose rows follow each other without a gap.
struct FloatReader {
  const float* values;
  i64 features;

  INLINE explicit FloatReader(const Matrix& matrix) : values(static_cast<const float*>(matrix.data)), features(matrix.features()) {}
  INLINE const float* address(i64 row, u32 feature) const { return values + row * features + feature; }
  INLINE float operator()(i64 row, u32 feature) const { return *address(row, feature); }
};

// Finds a row's last key that is at most `most`, or else its first key. It returns -1 for an empty row.
INLINE int search_row(const Matrix& matrix, i64 row, int most) {
  const int begin = matrix.starts[row], length = matrix.starts[row + 1] - begin;
  return length ? begin + last_at_most(matrix.keys + begin, length, most) : -1;
}

struct SparseBinReader {
  Matrix matrix;

  INLINE int operator()(i64 row, u32 feature) const {
    const int first = matrix.offsets[feature], end = matrix.offsets[feature + 1], at = search_row(matrix, row, end - 1);
    const int bin = at < 0 ? -1 : matrix.keys[at] - first, absent = static_cast<const int*>(matrix.absent)[feature];
    return u32(bin) < u32(end - first) ? bin : absent;
  }
};

struct SparseValueReader {
  Matrix matrix;

  INLINE float operator()(i64 row, u32 feature) const {
    const int at = search_row(matrix, row, feature);
    const bool stored = at >= 0 && u32(matrix.keys[at]) == feature;
    return stored ? static_cast<const float*>(matrix.data)[at] : static_cast<const float*>(matrix.absent)[feature];
  }
};

// Calls `body` with the reader that suits the matrix.
template <class Body>
INLINE void with_reader(const Matrix& matrix, Body body) {
  if (matrix.item_size == 1) body(DenseReader<u8>{matrix});
  else if (matrix.item_size == 2) body(DenseReader<u16>{matrix});
  else if (!matrix.starts) body(FloatReader(matrix));
  else if (matrix.offsets) body(SparseBinReader{matrix});
  else body(SparseValueReader{matrix});
}

// One node, as `Routes.packed` in _forest/nodes.py lays it out.
struct alignas(16) Route {
  int left;       // the right child is left + 1; negative at a leaf
  int feature;    // in range at leaves too
  int threshold;  // a bin, or the bits of a float
  int flags;      // bit 0: missing goes left; bit 1: categorical; above: the bin of missing values

  INLINE static int flags_of(bool missing_left, bool categorical, int missing_bin) {
    return missing_left | categorical << 1 | missing_bin << 2;
  }
};

// A bitset of categories for each node. Categories whose bit is set go right.
struct CategorySets {
  const u32* bits;  // for each node, its words, or with a pool where they begin and end in it
  i64 bitset_words;
  const u32* pool;
  i64 pool_words;

  INLINE CategorySets from(i64 node) const { return {bits + node * (pool ? 2 : bitset_words), bitset_words, pool, pool_words}; }
  INLINE u32 word(i64 node, u32 number) const {
    if (!pool) return number < bitset_words ? bits[node * bitset_words + number] : 0;
    const i64 at = i64(bits[2 * node]) + number;
    return at < lesser<i64>(bits[2 * node + 1], pool_words) ? pool[at] : 0;
  }
  INLINE bool holds(i64 node, u32 category) const { return word(node, category / 32) >> category % 32 & 1; }
};

INLINE bool goes_right(int bin, Route route, CategorySets sets, i64 node) {
  bool right = bin >= route.threshold;
  if (sets.bitset_words && route.flags & 2) right = sets.holds(node, bin);
  const bool missing = bin == route.flags >> 2;
  return (missing & !(route.flags & 1)) | (!missing & right);
}

INLINE bool goes_right(float x, Route route, CategorySets sets, i64 node) {
  bool right = canonical(x) >= bits_as<float>(route.threshold);
  if (sets.bitset_words && route.flags & 2) right = x >= 0 && x < 32.f * sets.bitset_words && sets.holds(node, u32(x));
  return right | ((x != x) & !(route.flags & 1));
}
