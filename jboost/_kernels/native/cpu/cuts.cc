// Finds where the columns of a dense table are cut.
#include "../cuts.h"

#include <memory>

#include "team.h"

namespace {

constexpr i64 kBlock = 4096;

INLINE void find_missing_in(const FindMissing& call, i64 begin, i64 end) {
  const FloatReader read(call.table);
  std::vector<int> found(read.features);
  int* __restrict own = found.data();
  for (i64 row = begin; row < end; row++) {
    const float* x = read.address(row, 0);
    for (i64 f = 0; f < read.features; f++) {
      const float limit = call.n_categories[f];
      own[f] |= (x[f] != x[f]) | ((limit > 0) & ((x[f] < 0) | (x[f] >= limit)));
    }
  }
  for (i64 f = 0; f < read.features; f++)
    if (own[f]) __atomic_store_n(call.has_missing + f, 1, __ATOMIC_RELAXED);
}

u32 atomic_min(u32* slot, u32 key) {
  u32 held = __atomic_load_n(slot, __ATOMIC_RELAXED);
  while (held > key && !__atomic_compare_exchange_n(slot, &held, key, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {}
  return held;
}

}  // namespace

CPU_KERNEL(find_missing, FindMissing) {
  const i64 rows = call.table.rows();
  threads.run(ceil_div(rows, kBlock), rows * call.table.features() / 2,
              [&](i64 block) { vectorized<find_missing_in>(call, block * kBlock, lesser((block + 1) * kBlock, rows)); });
}

CPU_KERNEL(sample_quantiles, SampleQuantiles) {
  const i64 samples = lesser(call.samples, call.table.rows());
  threads.run(call.features, call.table.features() * samples * 15, [&](i64 feature) {
    call.run(Solo(), feature, std::unique_ptr<u64[]>(new u64[samples]).get());
  });
}

CPU_KERNEL(distinct_values, DistinctValues) {
  const FloatReader read(call.table);
  const i64 rows = call.table.rows();
  std::vector<i64> columns;
  for (i64 f = 0; f < read.features; f++)
    if (call.wanted[f]) columns.push_back(f);
  if (columns.empty()) return;
  threads.run(ceil_div(rows, kBlock), rows * columns.size() * 3, [&](i64 block) {
    std::vector<float> previous(columns.size(), NAN);
    for (i64 row = block * kBlock; row < lesser((block + 1) * kBlock, rows); row++) {
      if (!call.counts(row)) continue;
      for (size_t i = 0; i < columns.size(); i++) {
        const float value = read(row, columns[i]);
        if (value == value && value != previous[i]) call.insert(columns[i], previous[i] = value, atomic_min);
      }
    }
  });
}

CPU_KERNEL(merge_cuts, MergeCuts) {
  threads.run(call.features, call.features * call.n_edges * 20, [&](i64 feature) {
    call.run(Solo(), feature, std::unique_ptr<u64[]>(new u64[call.scratch_size()]).get());
  });
  call.add_up_offsets(Solo());
}
