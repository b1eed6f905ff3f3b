// Finds where the columns of a dense table are cut. cuts.py has the reference, and the rule.
#pragma once
#include "binning.h"
#include "team.h"

struct FindMissing {
  Matrix table;
  const int* n_categories;  // [features]
  u8* has_missing;          // [features], zeroed
};

struct SampleQuantiles {
  Matrix table;
  const int *rows, *weights;  // [samples]
  const int* n_categories;    // [features]
  const u8* has_missing;      // [features]
  const int* max_bin;
  u32* quantiles;             // [features, n_edges]: the lowest value and then the quantiles, as ordered bits
  u8* wanted;                 // [features]
  void* scratch;              // [blocks, samples, 2] of u32, for a GPU
  i64 samples, features, n_edges;

  // Finds one feature's quantiles. An item holds a key above a weight, which later becomes the cumulative weight.
  template <class Team>
  INLINE void run(Team team, int feature, u64* items) const {
    const FloatReader read(table);
    const bool numeric = feature < table.features() && !n_categories[feature];
    float x;
    const auto is_present = [&](int i) { return weights[i] > 0 && (x = canonical(read(rows[i], feature)), x == x); };
    const int count = compact(team, numeric ? samples : 0, is_present, [&](int i, int place) {
      items[place] = u64(ordered_bits(x)) << 32 | weights[i];
    });
    team.sort(items, count);
    const auto key = [=](int i) { return i < count ? u32(items[i] >> 32) : kNoValue; };
    int distinct = 0;
    for (int i = team.rank(); i < count; i += team.size()) distinct += !i || key(i) != key(i - 1);
    distinct = team_sum(team, distinct);
    const int total = scan(team, count, [=](int i) { return u32(items[i]); }, [=](int i, int before) { items[i] += before; });

    const auto before = [=](int i) { return i ? int(u32(items[i - 1])) : 0; };
    const auto first_where = [=](auto holds) {
      int low = 0;
      for (int high = count; low < high;)
        if (const int middle = (low + high) / 2; holds(middle)) high = middle;
        else low = middle + 1;
      return low;
    };
    const int budget = *max_bin - has_missing[feature];
    for (int step = team.rank(); step < n_edges; step += team.size()) {
      int place = step ? count : 0;
      if (step && step < budget) {
        const int target = total / budget * step;
        const u32 hit = key(first_where([=](int i) { return before(i + 1) > target; }));
        const int begin = first_where([=](int i) { return key(i) >= hit; }), end = first_where([=](int i) { return key(i) > hit; });
        place = target - before(begin) <= before(end) - target ? begin : end;
      }
      quantiles[feature * n_edges + step] = key(place);
    }
    if (team.rank() == 0) wanted[feature] = numeric && distinct <= budget;
    team.sync();
  }
};

// Collects each column's values in a hash table. Its content does not depend on the order of insertion: keys ascend,
// each at or after its home, and the largest fall off the end.
struct DistinctValues {
  Matrix table;
  const float* weights;  // for each row, or null
  const u8* wanted;      // [features]
  u32* hashes;           // [features, table_size], full of kNoValue
  i64 homes, table_size;

  INLINE bool counts(i64 row) const { return !weights || weights[row] > 0; }

  // Adds a value to a feature's table. `lower(slot, key)` is an atomic minimum that returns the old key.
  template <class Lower>
  INLINE void insert(i64 feature, float value, Lower lower) const {
    volatile u32* own = hashes + feature * table_size;
    u32 key = ~mix(~bits_as<u32>(canonical(value)));  // only a NaN could give kNoValue
    if (key > own[table_size - 1]) return;
    for (i64 at = u64(key) * homes >> 32; at < table_size && key != kNoValue; at++) {
      u32 held = own[at];
      if (held > key) held = lower(const_cast<u32*>(own + at), key);
      if (held == key) return;
      key = greater(key, held);
    }
  }
};

struct MergeCuts {
  const int* size;          // the numbers of rows and features that are not padding
  const u32* quantiles;     // [features, n_edges]
  const u32* hashes;        // [features, n_hashes], in any order, with repeats and kNoValue
  const u8* wanted;         // [features]
  const int* n_categories;  // [features]
  const u8* has_missing;    // [features]
  const int* max_bin;
  float* edges;             // [features, n_edges]
  int* n_bins;              // [features]
  int* offsets;             // [features + 1]
  void* scratch;            // [blocks, n_hashes + 2 * n_edges, 2] of u32, for a GPU
  i64 features, n_edges, n_hashes;

  INLINE i64 scratch_size() const { return n_hashes + 2 * n_edges; }

  // Leaves the cuts in the upper halves of the first items, ascending, and returns their number.
  template <class Team>
  INLINE int merge(Team team, int feature, u64* items) const {
    u64 *listed = items + n_edges, *sorted = listed + n_edges;
    const u32 *own = quantiles + feature * n_edges, *own_hashes = hashes + feature * n_hashes;
    const int n_sorted = compact(team, wanted[feature] ? n_hashes : 0, [=](int i) { return own_hashes[i] != kNoValue; },
                                 [=](int i, int place) { sorted[place] = u64(own_hashes[i]) << 32; });
    team.sort(sorted, n_sorted);
    const auto list = [&](int i, int place) {
      if (place < *max_bin) listed[place] = u64(ordered_bits(bits_as<float>(~unmix(~u32(sorted[i] >> 32))))) << 32;
    };
    const int n_listed = lesser(compact(team, n_sorted, [=](int i) { return !i || sorted[i] != sorted[i - 1]; }, list), *max_bin);
    for (int i = team.rank(); i < n_listed; i += team.size()) sorted[i] = listed[i];
    team.sort(sorted, n_listed);
    const u64 lowest = lesser(u64(own[0]) << 32, n_listed ? sorted[0] : ~0ull);

    const auto is_new_quantile = [=](int i) { return i && own[i] != kNoValue && u64(own[i]) << 32 > lowest && (i == 1 || own[i] != own[i - 1]); };
    const int n_quantiles = compact(team, n_edges, is_new_quantile, [=](int i, int place) { items[place] = u64(own[i]) << 32; });
    const auto is_waiting = [=](int i) {
      return listed[i] > lowest && !(n_quantiles && items[last_at_most(items, n_quantiles, listed[i])] == listed[i]);
    };
    const int max_cuts = *max_bin - has_missing[feature] - 1;
    const int n_waiting = compact(team, n_listed, is_waiting, [=](int i, int place) {
      if (n_quantiles + place < max_cuts) items[n_quantiles + place] = listed[i];
    });
    const int n_cuts = lesser(n_quantiles + n_waiting, max_cuts);
    if (n_waiting) team.sort(items, n_cuts);
    return n_cuts;
  }

  template <class Team>
  INLINE void run(Team team, int feature, u64* items) const {
    const int categories = n_categories[feature];
    const int bins = feature >= size[1] ? 0 : categories ? categories : 1 + merge(team, feature, items);
    for (int bin = team.rank(); bin < n_edges; bin += team.size())
      edges[feature * n_edges + bin] = !bin ? -infinity() : bin >= bins ? infinity() : categories ? bin : from_ordered_bits(items[bin - 1] >> 32);
    if (team.rank() == 0) n_bins[feature] = bins;
    team.sync();
  }

  template <class Team>
  INLINE void add_up_offsets(Team team) const {
    const int cells = scan(team, features, [&](int f) { return n_bins[f] + has_missing[f]; }, [&](int f, int before) { offsets[f] = before; });
    if (team.rank() == 0) offsets[features] = cells;
  }
};
