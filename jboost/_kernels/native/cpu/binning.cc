// Turns a dense table into bins.
#include "../binning.h"

#include "runtime.h"

namespace {

constexpr i64 kBlock = 512;

// The searches of a tile's features advance together, so none waits for its own last load.
template <class Bin>
INLINE void assign_bins_of(const AssignBins& call, i64 tile, i64 begin, i64 end) {
  const FloatReader read(call.table);
  const int width = lesser<i64>(kTile, read.features - tile * kTile), n_edges = call.n_edges;
  const float* edges = call.edges + tile * kTile * n_edges;
  const int *n_bins = call.n_bins + tile * kTile, *n_categories = call.n_categories + tile * kTile;
  Bin* rows = static_cast<Bin*>(call.tiles) + tile * call.rows * kTile;
  for (i64 row = begin; row < end; row++) {
    float x[kTile];
    int at[kTile];
    for (int f = 0; f < width; f++) x[f] = canonical(read.address(row, tile * kTile)[f]), at[f] = f * n_edges;
    for (int n = n_edges; n > 1; n -= n / 2)
      for (int f = 0; f < width; f++) at[f] += -int(edges[at[f] + n / 2] <= x[f]) & n / 2;
    Bin bins[kTile] = {};
    for (int f = 0; f < width; f++) bins[f] = x[f] != x[f] ? n_bins[f] : at[f] - f * n_edges;
    memcpy(rows + row * kTile, bins, sizeof bins);
  }
  for (int f = 0; f < width; f++) {
    for (i64 row = begin; n_categories[f] && row < end; row++) {
      const float x = canonical(read(row, tile * kTile + f));
      rows[row * kTile + f] = is_missing(x, n_categories[f]) ? n_bins[f] : int(x);
    }
    if (!call.columns) continue;
    Bin* __restrict column = static_cast<Bin*>(call.columns) + (tile * kTile + f) * call.rows;
    for (i64 row = begin; row < end; row++) column[row] = rows[row * kTile + f];
  }
}

INLINE void assign_block(const AssignBins& call, i64 tile, i64 begin, i64 end) {
  call.item_size == 1 ? assign_bins_of<u8>(call, tile, begin, end) : assign_bins_of<u16>(call, tile, begin, end);
}

}  // namespace

CPU_KERNEL(assign_bins, AssignBins) {
  const i64 rows = call.table.rows(), features = call.table.features(), tiles = ceil_div(features, kTile);
  threads.run(ceil_div(rows, kBlock) * tiles, rows * features * 4, [&](i64 task) {
    const i64 begin = task / tiles * kBlock;
    vectorized<assign_block>(call, task % tiles, begin, lesser(begin + kBlock, rows));
  });
}
