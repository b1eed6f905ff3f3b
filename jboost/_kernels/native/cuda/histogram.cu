// Sums the histograms of dense tables, with bins of one or two bytes.
constexpr int kWindow = 256;
#include "chunks.cuh"
#include "prepare.cuh"
#include "shares.cuh"

KERNEL(256) prepare(const Histogram call) { prepare_jobs(call, kRun); }
KERNEL(1024, 1) histogram_1(const Histogram call) { sum_share<u8>(call); }
KERNEL(1024, 1) histogram_2(const Histogram call) { sum_share<u16>(call); }

// Copies the rows of the root. A warp takes a few rows of one new tile at a time, a feature to a lane.
// Grid: row blocks x trees.
KERNEL(kThreads) copy_columns(const CopyColumns call) {
  const i64 tree = blockIdx.y;
  const RowList rows = RowList::of(call.index, tree, 0);
  const int count = call.index.span(tree, 0).count, stride = gridDim.x * (kThreads / 32) * kEach;
  for (int tile = 0, tiles = call.sample.tiles_used(); tile < tiles; tile++) {
    const u8* from = DenseReader<u8>{call.bins}.address(0, greater(call.sample.feature(tree, tile, lane_id()), 0));
    u8* to = call.sample.tile(tree, tile, call.index.rows) + lane_id();
    for (i64 first = (blockIdx.x * (kThreads / 32) + warp_id()) * kEach; first < count; first += stride) {
      i64 at[kEach];
      u8 bins[kEach];
#pragma unroll
      for (int k = 0; k < kEach; k++) at[k] = i64(rows[lesser<i64>(first + k, count - 1)]) * kTile, bins[k] = from[at[k]];
#pragma unroll
      for (int k = 0; k < kEach; k++) to[at[k]] = bins[k];
    }
  }
}
