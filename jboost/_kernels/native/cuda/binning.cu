// A warp reads one row of a tile, a feature to a lane. Grid: row blocks x tiles.
#include "../binning.h"
#include "block.cuh"

constexpr int kSharedEdges = 256;

KERNEL(512) assign_bins(const AssignBins call) {
  __shared__ float near[kSharedEdges * kTile];  // [edge][feature], so that a lane keeps to its own bank
  const int warps = blockDim.x / 32;
  const bool fits = call.n_edges <= kSharedEdges;
  for (i64 tile = blockIdx.y; tile * kTile < call.features; tile += gridDim.y) {
    const bool real = tile * kTile + lane_id() < call.features;
    const i64 feature = lesser(tile * kTile + lane_id(), call.features - 1);
    const float* edges = call.edges + feature * call.n_edges;
    const int n_bins = call.n_bins[feature];
    __syncthreads();
    if (fits)
      for (int e = warp_id(); e < kSharedEdges; e += warps)
        near[e * kTile + lane_id()] = e < call.n_edges ? edges[e] : infinity();
    __syncthreads();
    constexpr int kRows = 4;  // loads in flight
    for (i64 first = (i64(blockIdx.x) * warps + warp_id()) * kRows; first < call.rows; first += gridDim.x * warps * kRows) {
      float x[kRows];
#pragma unroll
      for (int k = 0; k < kRows; k++) x[k] = canonical(call.values[lesser(first + k, call.rows - 1) * call.features + feature]);
#pragma unroll
      for (int k = 0; k < kRows; k++) {
        int bin = fits ? last_at_most(near + lane_id(), kSharedEdges, x[k], kTile) : last_at_most(edges, call.n_edges, x[k]);
        bin = !real ? 0 : x[k] != x[k] ? n_bins : bin;
        const i64 at = (tile * call.rows + first + k) * kTile + lane_id();
        if (first + k >= call.rows) break;
        if (call.item_size == 1) static_cast<u8*>(call.tiles)[at] = bin;
        else static_cast<u16*>(call.tiles)[at] = bin;
      }
    }
  }
}

KERNEL(512) distinct_values(const DistinctValues call) {
  constexpr int kRecent = 256;
  __shared__ float recent[kRecent * kTile];  // values already inserted, which spares the global table most visits
  const int warps = blockDim.x / 32;
  for (i64 tile = blockIdx.y; tile * kTile < call.features; tile += gridDim.y) {
    const i64 feature = tile * kTile + lane_id();
    const bool wanted = feature < call.features && call.wanted[feature];
    if (!__syncthreads_count(wanted)) continue;
    for (int i = threadIdx.x; i < kRecent * kTile; i += blockDim.x) recent[i] = bits_as<float>(kNoValue);
    __syncthreads();
    for (i64 row = i64(blockIdx.x) * warps + warp_id(); wanted && row < call.rows; row += gridDim.x * warps) {
      const float value = call.values[row * call.features + feature];
      if (value != value || !call.counted[row]) continue;
      float* seen = recent + mix(bits_as<u32>(value)) % kRecent * kTile + lane_id();
      if (atomicExch(seen, value) != value) call.insert(feature, value, [](u32* slot, u32 key) { return atomicMin(slot, key); });
    }
  }
}
