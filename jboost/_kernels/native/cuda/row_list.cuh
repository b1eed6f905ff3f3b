// Reads and fills the lists of each node's rows.
#pragma once
#include "../growing.h"
#include "block.cuh"

struct RowList {
  const int* rows;  // null for all rows in order
  int first;

  INLINE static RowList of(const RowIndex& index, i64 tree, int node) {
    const Span& span = index.span(tree, node);
    return {span.buffer == kInOrder ? nullptr : index.buffer(tree, span.buffer), index.begin(tree, node)};
  }
  INLINE RowList from(int place) const { return {rows, first + place}; }
  // Lists stream past the cache, which bins and gradients need.
  INLINE int operator[](int place) const { return rows ? __ldcs(rows + first + place) : first + place; }
};

// A block claims room in the lists of neighbouring nodes for the rows that its warps hold, with one global atomic.
// Every lane passes its warp's count and gets the warp's first place.
template <int kLists>
INLINE void claim(Span* spans, int (&counts)[kLists]) {
  __shared__ int places[kLists][32];
  __syncthreads();
  if (lane_id() == 0)
    for (int list = 0; list < kLists; list++) places[list][warp_id()] = counts[list];
  __syncthreads();
  for (int list = 0; list < kLists; list++)
    if (warp_id() == list) {
      const int count = lane_id() < blockDim.x / 32 ? places[list][lane_id()] : 0;
      const int running = warp_running_sum(count);
      const int first = lane_id() == 31 ? atomicAdd(&spans[list].count, running) : 0;
      places[list][lane_id()] = __shfl_sync(kWholeWarp, first, 31) + running - count;
    }
  __syncthreads();
  for (int list = 0; list < kLists; list++) counts[list] = places[list][warp_id()];
}
