// Keeps the table of splits that the grower fills. grower/split_table.py has the reference, and says what the arrays mean.
//
// A GPU waits for each load that follows a store, since they might overlap. So each step here reads all before it writes.
#pragma once
#include "growing.h"
#include "team.h"

// The streams of random draws, numbered as in `Purpose` of _numerics/draws.py.
constexpr u32 kTreeColumns = 1, kDepthColumns = 2, kNodeColumns = 3;

INLINE void copy_bitset(const u32* __restrict__ from, u32* __restrict__ to, int bitset_words) {
  for (int word = 0; word < bitset_words; word++) to[word] = from[word];
}

struct StartTable {
  const int* size;             // the numbers of rows and features that are not padding
  const Sums* totals;          // [trees]
  const Penalties* penalties;  // [trees]
  const Limits* limits;        // [trees]
  const u32* seeds;            // [trees]
  const u8* feature_mask;      // [trees, features], or null for all
  SplitTable table;            // [trees]. Entries past the first stay junk.
  u8* in_tree;                 // [trees, features]
  i64 trees, features;

  template <class Team>
  INLINE void run(Team team, i64 tree) const {
    const i64 at = table.at(tree, 0);
    if (team.rank() == 0) {
      table.node[at] = table.depth[at] = table.slot[at] = -1;
      table.feature[at] = table.cut[at] = table.flags[at] = table.gain[at] = 0;
      table.path[at] = draw(seeds[tree], kNodeColumns);
      table.sums[2 * at] = totals[tree], table.sums[2 * at + 1] = {0, 0};
      table.bounds[2 * at] = table.bounds[2 * at + 1] = {-penalties[tree].max_weight, penalties[tree].max_weight};
      table.count[tree] = 1;
    }
    for (int word = team.rank(); word < table.bitset_words; word += team.size()) table.categories[at * table.bitset_words + word] = 0;
    u8* drawn = in_tree + tree * features;
    for (int f = team.rank(); f < features; f += team.size()) drawn[f] = f < size[1] && (!feature_mask || feature_mask[tree * features + f]);
    if (const int count = limits[tree].tree_columns; count < size[1])
      team.keep_smallest_draws(drawn, size[1], draw(seeds[tree], kTreeColumns), count);
  }
};

struct OpenNodes {
  SplitTable table;       // [trees]
  const int* entries;     // [trees, batch], followed by negative ones
  const int* n_expanded;  // [trees]: how many entries were expanded before these
  const Span* spans;      // [trees, 2 * entries], or null to compare the children by their Hessians
  const Limits* limits;   // [trees]
  const u32* seeds;       // [trees]
  const u8* in_tree;      // [trees, features]
  Nodes nodes;            // [trees, 2 * batch]
  int *summed, *slots;    // [trees, jobs], where jobs is the batch, or twice that with scratch slots
  int* now_expanded;      // [trees]
  i64 trees, batch, features, kept, scratch;

  INLINE bool samples_columns(i64 tree) const { return limits[tree].node_columns < limits[tree].tree_columns; }

  // Gives one child its slot in the pool, and says whether it exists.
  INLINE bool place(i64 tree, int turn, int side, bool writes) const {
    const i64 job = tree * batch + turn, child = 2 * job + side;
    const int entry = entries[job], id = 2 * entry + side;
    const bool exists = entry >= 0 && id != 1;  // the root has no sibling
    if (!writes) return exists;
    const int next = n_expanded[tree] + turn;
    const bool is_last = entry < 0 ? !turn : turn + 1 == batch || entries[job + 1] < 0;
    int slot = -1, sibling = -1, smaller = side;
    if (entry >= 0) {
      const i64 at = table.at(tree, entry);
      const Sums left = table.sums[2 * at], right = table.sums[2 * at + 1];
      const Bounds bounds = table.bounds[2 * at + side];
      const int parent = table.slot[at], depth = table.depth[at], spare = kept + 2 * turn, fresh = next < kept ? next : spare;
      const u32 path = table.path[at];
      smaller = entry > 0 && (spans ? spans[2 * at].count > spans[2 * at + 1].count : left.hess > right.hess);
      if (exists) slot = side == smaller ? fresh : parent >= 0 ? parent : spare + 1;
      if (side != smaller && parent >= 0) sibling = fresh;
      nodes.id[child] = id, nodes.depth[child] = depth + 1, nodes.path[child] = draw(path, side);
      nodes.sums[child] = side ? right : left, nodes.bounds[child] = bounds;
    }
    if (!side && is_last) now_expanded[tree] = next + (entry >= 0);
    nodes.slot[child] = slot, nodes.sibling[child] = sibling;
    const bool from_rows = exists && sibling < 0;
    if (scratch) summed[child] = from_rows ? id : -1, slots[child] = from_rows ? slot : -1;
    else if (entry < 0 ? !side : side == smaller) summed[job] = exists ? id : -1, slots[job] = slot;
    return exists;
  }

  template <class Team>
  INLINE void run(Team team, i64 tree, int child) const {
    if (!place(tree, child / 2, child % 2, team.rank() == 0)) return;
    u8* drawn = nodes.allowed + (tree * 2 * batch + child) * features;
    for (int f = team.rank(); f < features; f += team.size()) drawn[f] = in_tree[tree * features + f];
    if (!samples_columns(tree)) return;
    const Limits own = limits[tree];
    const i64 at = table.at(tree, entries[tree * batch + child / 2]);
    if (own.depth_columns < own.tree_columns)
      team.keep_smallest_draws(drawn, features, draw(draw(seeds[tree], kDepthColumns), table.depth[at] + 1), own.depth_columns);
    if (own.node_columns < own.depth_columns)
      team.keep_smallest_draws(drawn, features, draw(table.path[at], child % 2), own.node_columns);
  }
};

struct AppendSplits {
  SplitTable table;            // [trees]
  Nodes nodes;                 // [trees, batch]
  BestCandidates best;         // [trees, batch * parts]
  const Penalties* penalties;  // [trees]
  const Limits* limits;        // [trees]
  const int* max_entries;      // [trees]
  const int* n_expanded;       // [trees]
  const int* n_bins;           // [features]
  const int* n_categories;     // [features], or null
  const int* directions;       // [features], or null
  int* waiting;                // [trees, parents], where parents = batch / 2
  i64 trees, batch, parts, kept, noise_bits;
  i64 are_gains;               // whether the scores are gains already, and minus infinity for a split that is not worth making

  INLINE float score(i64 job, Sums sums, float& weight) const {
    return Scorer{penalties[job / batch], nodes.bounds[job], 0}.node<true, true>(float(sums.grad), float(sums.hess), weight);
  }

  // Finds the first of a node's best candidates. A GPU loads a run of their scores at once.
  INLINE i64 choose(i64 job, float& highest) const {
    constexpr int kRun = 16;
    const float* scores = best.score + job * parts;
    int chosen = 0;
    highest = scores[0];
    for (int first = 1; first < parts; first += kRun) {
      float run[kRun];
      for (int k = 0; k < kRun; k++) run[k] = scores[lesser<int>(first + k, parts - 1)];
      for (int k = 0; k < kRun; k++)
        if (run[k] > highest) highest = run[k], chosen = first + k;
    }
    return job * parts + chosen;
  }

  INLINE void write(i64 at, i64 job, i64 chosen, float gain) const {
    const int feature = best.feature[chosen], cut = best.cut[chosen], direction = directions ? directions[feature] : 0;
    const int flags = Route::flags_of(best.missing_left[chosen], n_categories && n_categories[feature], n_bins[feature]);
    const int node = nodes.id[job], depth = nodes.depth[job], slot = nodes.slot[job];
    const u32 path = nodes.path[job];
    const Sums left = best.left_sums[chosen], right = nodes.sums[job] - left;
    Bounds of_left = nodes.bounds[job], of_right = of_left;
    if (direction) {
      float left_weight, right_weight;
      score(job, left, left_weight), score(job, right, right_weight);
      (direction > 0 ? of_left.high : of_left.low) = (direction > 0 ? of_right.low : of_right.high) = (left_weight + right_weight) / 2;
    }
    table.node[at] = node, table.depth[at] = depth, table.path[at] = path, table.slot[at] = slot < kept ? slot : -1;
    table.gain[at] = gain, table.feature[at] = feature, table.cut[at] = cut, table.flags[at] = flags;
    table.sums[2 * at] = left, table.sums[2 * at + 1] = right;
    table.bounds[2 * at] = of_left, table.bounds[2 * at + 1] = of_right;
    copy_bitset(best.categories + chosen * table.bitset_words, table.categories + at * table.bitset_words, table.bitset_words);
  }

  template <class Team>
  INLINE void run(Team team, i64 tree) const {
    const int count = table.count[tree], limit = max_entries[tree], next = n_expanded[tree], max_depth = limits[tree].max_depth;
    const float noise = times_power_of_two(1, -noise_bits);
    float gain, weight;
    i64 chosen;
    const auto worthwhile = [&](int i) {
      const i64 job = tree * batch + i;
      if (nodes.slot[job] < 0) return false;
      float highest;
      chosen = choose(job, highest);
      if (are_gains) return (gain = highest) > -infinity();
      gain = highest - score(job, nodes.sums[job], weight);
      return gain > noise * fabsf(highest) && gain >= penalties[tree].gamma;
    };
    const int total = count + compact(team, batch, worthwhile, [&](int i, int place) {
      if (count + place < limit) write(table.at(tree, count + place), tree * batch + i, chosen, gain);
    });
    for (int i = team.rank(), entry = next + i; i < batch / 2; i += team.size(), entry += team.size())
      waiting[tree * (batch / 2) + i] = total < limit && entry < total && table.depth[table.at(tree, entry)] + 1 < max_depth ? entry : -1;
    if (team.rank() == 0) table.count[tree] = lesser(total, limit);
  }
};

struct FinishTree {
  SplitTable table;            // [trees]
  const int* order;            // [trees, splits], followed by negative ones
  const int* powers;           // [trees, 2]
  const float* edges;          // for each feature, `edge_stride` of them, or if that is 0 one for each cell
  const int* offsets;          // [features + 1]
  int* first_child;            // [trees, entries], scratch
  Route *on_bins, *on_values;  // [trees, 2 * splits + 1]
  u32* categories;             // [trees, 2 * splits + 1, bitset_words]
  float* gain;                 // [trees, 2 * splits + 1]
  Pair* sums;                  // [trees, 2 * splits + 1]
  Bounds* bounds;              // [trees, 2 * splits + 1]
  i64 trees, splits, edge_stride;

  INLINE float threshold(Route route) const {
    if (route.flags & 2) return 0;
    const i64 first = edge_stride ? route.feature * edge_stride : offsets[route.feature];
    return route.threshold < route.flags >> 2 ? edges[first + route.threshold] : infinity();
  }

  template <class Team>
  INLINE void run(Team team, i64 tree) const {
    const i64 n_nodes = 2 * splits + 1, root = tree * n_nodes, bitset_words = table.bitset_words;
    const int *own = order + tree * splits, grad = powers[2 * tree], hess = powers[2 * tree + 1];
    for (i64 node = root + team.rank(); node < root + n_nodes; node += team.size())
      on_bins[node] = on_values[node] = {-1, 0, 0, 0}, gain[node] = 0, sums[node] = {0, 0}, bounds[node] = {0, 0};
    for (i64 word = root * bitset_words + team.rank(); word < (root + n_nodes) * bitset_words; word += team.size()) categories[word] = 0;
    for (int rank = team.rank(); rank < splits && own[rank] >= 0; rank += team.size()) first_child[table.at(tree, own[rank])] = 2 * rank + 1;
    team.sync();
    const auto write_node = [&](i64 node, Sums whole, Bounds scaled) {
      sums[node] = {times_power_of_two(whole.grad, -grad), times_power_of_two(whole.hess, -hess)};
      bounds[node] = {times_power_of_two(scaled.low, hess - grad), times_power_of_two(scaled.high, hess - grad)};
    };
    if (team.rank() == team.size() - 1) write_node(root, table.sums[2 * table.at(tree, 0)], table.bounds[2 * table.at(tree, 0)]);
    for (int rank = team.rank(); rank < splits && own[rank] >= 0; rank += team.size()) {
      const i64 at = table.at(tree, own[rank]);
      const int id = table.node[at];
      const i64 node = root + (id ? first_child[table.at(tree, id / 2)] + id % 2 : 0);
      Route route = table.route(tree, own[rank]);
      route.left = 2 * rank + 1;
      const float value = threshold(route), scaled_gain = table.gain[at];
      const Sums left = table.sums[2 * at], right = table.sums[2 * at + 1];
      const Bounds of_left = table.bounds[2 * at], of_right = table.bounds[2 * at + 1];
      on_bins[node] = route, on_values[node] = {route.left, route.feature, bits_as<int>(value), route.flags & 3};
      gain[node] = times_power_of_two(scaled_gain, hess - 2 * grad);
      write_node(root + route.left, left, of_left), write_node(root + route.left + 1, right, of_right);
      copy_bitset(table.categories + at * bitset_words, categories + node * bitset_words, bitset_words);
    }
  }
};
