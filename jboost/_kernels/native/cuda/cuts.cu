// Finds where the columns of a dense table are cut.
#include "../cuts.h"
#include "block.cuh"

// A warp reads one row of a tile, a feature to a lane. Grid: row blocks x tiles.
KERNEL(512) find_missing(const FindMissing call) {
  const FloatReader read(call.table);
  const i64 rows = call.table.rows(), warps = blockDim.x / 32;
  for (i64 feature = blockIdx.y * kTile + lane_id(); feature < read.features; feature += gridDim.y * kTile) {
    const int n_categories = call.n_categories[feature];
    bool found = false;
#pragma unroll 8
    for (i64 row = blockIdx.x * warps + warp_id(); row < rows; row += gridDim.x * warps)
      found |= is_missing(canonical(read(row, feature)), n_categories);
    if (found) call.has_missing[feature] = 1;
  }
}

// A block takes a feature at a time.
KERNEL(1024) sample_quantiles(const SampleQuantiles call) {
  for (int f = blockIdx.x; f < call.features; f += gridDim.x) call.run(Block(), f, static_cast<u64*>(call.scratch) + blockIdx.x * call.samples);
}

// A warp reads one row of a tile, a feature to a lane. Grid: row blocks x tiles.
KERNEL(512) distinct_values(const DistinctValues call) {
  constexpr int kRecent = 256;
  __shared__ float recent[kRecent * kTile];  // values already inserted, which spares the global table most visits
  const FloatReader read(call.table);
  const i64 rows = call.table.rows(), warps = blockDim.x / 32;
  for (i64 tile = blockIdx.y; tile * kTile < read.features; tile += gridDim.y) {
    const i64 feature = tile * kTile + lane_id();
    const bool wanted = feature < read.features && call.wanted[feature];
    if (!__syncthreads_count(wanted)) continue;
    for (int i = threadIdx.x; i < kRecent * kTile; i += blockDim.x) recent[i] = bits_as<float>(kNoValue);
    __syncthreads();
    for (i64 row = blockIdx.x * warps + warp_id(); wanted && row < rows; row += gridDim.x * warps) {
      const float value = read(row, feature);
      if (value != value || !call.counts(row)) continue;
      float* seen = recent + mix(bits_as<u32>(value)) % kRecent * kTile + lane_id();
      if (atomicExch(seen, value) != value) call.insert(feature, value, [](u32* slot, u32 key) { return atomicMin(slot, key); });
    }
  }
}

// A block takes a feature at a time.
KERNEL(256) merge_cuts(const MergeCuts call) {
  for (int f = blockIdx.x; f < call.features; f += gridDim.x) call.run(Block(), f, static_cast<u64*>(call.scratch) + blockIdx.x * call.scratch_size());
}

// One block adds up the features' numbers of cells.
KERNEL(256) add_up_offsets(const MergeCuts call) { call.add_up_offsets(Block()); }
