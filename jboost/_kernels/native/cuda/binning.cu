// Turns a dense table into bins.
#include "../binning.h"
#include "block.cuh"

constexpr int kSharedEdges = 256;

// A warp reads one row of a tile, a feature to a lane. Grid: row blocks x tiles.
KERNEL(512) assign_bins(const AssignBins call) {
  __shared__ float near[kSharedEdges * kTile];  // [edge][feature], so that a lane keeps to its own bank
  const FloatReader read(call.table);
  const i64 rows = call.table.rows();
  const int warps = blockDim.x / 32;
  const bool fits = call.n_edges <= kSharedEdges;
  constexpr int kRows = 4;  // loads in flight
  if (i64(blockIdx.x) * warps * kRows >= rows) return;
  for (i64 tile = blockIdx.y; tile * kTile < read.features; tile += gridDim.y) {
    const bool real = tile * kTile + lane_id() < read.features;
    const i64 feature = lesser(tile * kTile + lane_id(), read.features - 1);
    const float* edges = call.edges + feature * call.n_edges;
    const int n_bins = call.n_bins[feature], n_categories = call.n_categories[feature];
    __syncthreads();
    if (fits)
      for (int e = warp_id(); e < kSharedEdges; e += warps)
        near[e * kTile + lane_id()] = e < call.n_edges ? edges[e] : infinity();
    __syncthreads();
    for (i64 first = (i64(blockIdx.x) * warps + warp_id()) * kRows; first < rows; first += gridDim.x * warps * kRows) {
      float x[kRows];
#pragma unroll
      for (int k = 0; k < kRows; k++) x[k] = canonical(read(lesser(first + k, rows - 1), feature));
#pragma unroll
      for (int k = 0; k < kRows; k++) {
        int bin = fits ? last_at_most(near + lane_id(), kSharedEdges, x[k], kTile) : last_at_most(edges, call.n_edges, x[k]);
        bin = !real ? 0 : is_missing(x[k], n_categories) ? n_bins : n_categories ? int(x[k]) : bin;
        const i64 at = (tile * call.rows + first + k) * kTile + lane_id();
        if (first + k >= rows) break;
        if (call.item_size == 1) static_cast<u8*>(call.tiles)[at] = bin;
        else static_cast<u16*>(call.tiles)[at] = bin;
      }
    }
  }
}

template <class Bin>
INLINE void copy_row(const AssignBins& call, i64 tile, i64 row) {
  struct alignas(16) Row {
    Bin bins[kTile];
  };
  const Row own = static_cast<const Row*>(call.tiles)[tile * call.rows + row];
  const i64 width = call.table.features() - tile * kTile;
#pragma unroll
  for (int f = 0; f < kTile; f++)
    if (f < width) static_cast<Bin*>(call.columns)[(tile * kTile + f) * call.rows + row] = own.bins[f];
}

// A thread copies one row of a tile to the columns. Grid: row blocks x tiles.
KERNEL(256) write_columns(const AssignBins call) {
  const i64 row = i64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (row >= call.table.rows() || blockIdx.y * kTile >= call.table.features()) return;
  call.item_size == 1 ? copy_row<u8>(call, blockIdx.y, row) : copy_row<u16>(call, blockIdx.y, row);
}
