#include "../binning.h"

#include "runtime.h"

namespace {

constexpr i64 kBlock = 4096;

// The searches of a tile's features advance together, so none waits for its own last load.
template <class Bin>
INLINE void assign_block(const AssignBins& call, i64 tile, i64 begin, i64 end) {
  const int width = lesser<i64>(kTile, call.features - tile * kTile), n_edges = call.n_edges;
  const float* edges = call.edges + tile * kTile * n_edges;
  const int* n_bins = call.n_bins + tile * kTile;
  for (i64 row = begin; row < end; row++) {
    float x[kTile];
    int at[kTile];
    for (int f = 0; f < width; f++) {
      x[f] = canonical(call.values[row * call.features + tile * kTile + f]);
      at[f] = f * n_edges;
    }
    for (int n = n_edges; n > 1; n -= n / 2)
      for (int f = 0; f < width; f++) at[f] += -int(edges[at[f] + n / 2] <= x[f]) & n / 2;
    Bin bins[kTile] = {};
    for (int f = 0; f < width; f++) bins[f] = x[f] != x[f] ? n_bins[f] : at[f] - f * n_edges;
    memcpy(static_cast<Bin*>(call.tiles) + (tile * call.rows + row) * kTile, bins, sizeof bins);
  }
}

VECTORIZED void assign_block(const AssignBins& call, i64 tile, i64 begin, i64 end) {
  call.item_size == 1 ? assign_block<u8>(call, tile, begin, end) : assign_block<u16>(call, tile, begin, end);
}

u32 atomic_min(u32* slot, u32 key) {
  u32 held = __atomic_load_n(slot, __ATOMIC_RELAXED);
  while (held > key && !__atomic_compare_exchange_n(slot, &held, key, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {}
  return held;
}

}  // namespace

CPU_KERNEL(assign_bins, AssignBins) {
  const i64 tiles = ceil_div(call.features, kTile);
  threads.run(ceil_div(call.rows, kBlock) * tiles, call.rows * call.features * 4, [&](i64 task) {
    const i64 begin = task / tiles * kBlock;
    assign_block(call, task % tiles, begin, lesser(begin + kBlock, call.rows));
  });
}

CPU_KERNEL(distinct_values, DistinctValues) {
  std::vector<i64> columns;
  for (i64 f = 0; f < call.features; f++)
    if (call.wanted[f]) columns.push_back(f);
  if (columns.empty()) return;
  threads.run(ceil_div(call.rows, kBlock), call.rows * columns.size() * 3, [&](i64 block) {
    std::vector<float> previous(columns.size(), NAN);
    for (i64 row = block * kBlock; row < lesser((block + 1) * kBlock, call.rows); row++) {
      if (!call.counted[row]) continue;
      for (size_t i = 0; i < columns.size(); i++) {
        const float value = call.values[row * call.features + columns[i]];
        if (value == value && value != previous[i]) call.insert(columns[i], previous[i] = value, atomic_min);
      }
    }
  });
}
