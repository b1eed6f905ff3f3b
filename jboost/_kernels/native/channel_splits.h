// Finds splits in histograms of several channels: it scans, scores and selects. grower/search.py has the reference.
//
// The pool keeps, for each bin of a numeric feature, the sum of the bins below it. Such sums subtract as the bins do.
#pragma once
#include "growing.h"

// The rules of a tree that span its channels.
struct SharedRules {
  float min_hess, gamma, min_rows, smoothing;
};

// The powers of two that bring a channel's fixed point to that of its tree.
struct Units {
  float gain, hess, weight;
};

// The nodes that each searched node's best split would make.
struct Children {
  Sums* sums;      // [...]
  Bounds* bounds;  // [...]
  float* weights;  // [...]
};

struct ChannelSplits {
  const int* size;             // the numbers of rows and features that are not padding
  const int* offsets;          // [features + 1]
  const int* n_bins;           // [features]
  const int* n_categories;     // [features], or null
  const int* directions;       // [features], or null
  const u8* seen;              // [trees, cells], or null
  const u8* in_tree;           // [trees, features]: the cells of the features that it leaves out are junk
  const Limits* limits;        // [trees]
  const Penalties* penalties;  // [trees, channels]
  const Units* units;          // [trees, channels]
  const SharedRules* rules;    // [trees]
  const int* parents;          // [trees, entries]: the node that each entry splits
  Nodes nodes;                 // [trees, batch]
  Pool pool;                   // [trees * channels]
  Children children;           // [trees, 1 + 2 * entries, 2, channels]
  u64* keys;                   // [trees, batch, cells], scratch: each feature's categories in order, under a group's first job
  float* gains;                // [trees, batch, 2 * cells], scratch
  u64* winners;                // [trees, batch], scratch: a group's best gain and its place
  BestCandidates best;         // [trees, batch]
  i64 trees, batch, features, entries, bitset_words, channels, outputs;
  i64 counts_rows, is_symmetric, is_random, noise_bits;

  INLINE i64 tree_of(i64 job) const { return u32(job) / u32(batch); }
  INLINE bool exists(i64 job) const { return nodes.slot[job] >= 0; }
  INLINE bool is_categorical(int feature) const { return n_categories && n_categories[feature]; }
  INLINE Sums* cells(i64 job, int channel) const { return pool.slot(tree_of(job) * channels + channel, nodes.slot[job]); }

  // The nodes of a group share their split. The first of them leads it.
  INLINE i64 leader(i64 job) const { return is_symmetric ? tree_of(job) * batch : job; }
  INLINE i64 group_end(i64 leader) const { return leader + (is_symmetric ? batch : 1); }
  INLINE bool may_split(i64 job, int feature) const { return exists(job) && nodes.allowed[leader(job) * features + feature]; }

  // These return where a node's first channel lies in `children`.
  INLINE i64 child_place(i64 tree, int node, int side) const { return ((tree * (2 * entries + 1) + node + 1) * 2 + side) * channels; }
  INLINE i64 own_place(i64 job) const {
    return child_place(tree_of(job), parents[tree_of(job) * entries + nodes.id[job] / 2], nodes.id[job] % 2);
  }

  INLINE ChannelScorer scorer(i64 tree, i64 place, int channel, int feature) const {
    return {penalties[tree * channels + channel], children.bounds[place + channel], children.weights[place + channel],
            rules[tree].smoothing, directions ? directions[feature] : 0};
  }

  // Orders two siblings so that the one whose histogram is summed from rows comes first.
  INLINE i64 in_turn(i64 pair, int turn) const { return 2 * pair + (turn ^ (nodes.sibling[2 * pair] >= 0)); }
};

// The split candidates of one node on one feature. Each has a `side` for the missing values, right or left, and a
// `turn`, which counts the cuts that are tried on that side.
struct SplitCandidates {
  const ChannelSplits& call;
  i64 job, tree;
  int feature, first, width, count, tries;
  bool categorical, one_hot;

  INLINE SplitCandidates(const ChannelSplits& call, i64 job, int feature)
      : call(call), job(job), tree(call.tree_of(job)), feature(feature), first(call.offsets[feature]),
        width(call.offsets[feature + 1] - first), count(call.n_bins[feature]), categorical(call.is_categorical(feature)) {
    one_hot = categorical && count < call.limits[tree].max_cat_to_onehot;
    tries = one_hot ? count : lesser(count, call.limits[tree].max_cat_threshold) - 1;
  }

  // A candidate's `place` numbers it in the order in which ties are broken.
  INLINE int sides() const { return categorical || width > count ? 2 : 1; }
  INLINE int turns(int side) const { return categorical ? tries : side ? count : width - 1; }
  INLINE int place(int side, int turn) const { return one_hot ? 2 * turn + side : !side ? turn : categorical ? width + turn : 2 * width - 1 - turn; }
  INLINE int side_at(int place) const { return one_hot ? place % 2 : place >= width; }
  INLINE int turn_at(int place) const { return one_hot ? place / 2 : place < width ? place : categorical ? place - width : 2 * width - 1 - place; }
  INLINE bool missing_left(int side) const { return side != categorical; }
  // The two candidates that differ only in their missing values have the same cut.
  INLINE int cut_at(int place) const { return one_hot ? place / 2 : categorical ? place : turn_at(place) + !side_at(place); }

  INLINE float* gains(i64 of_job) const { return call.gains + 2 * (of_job * call.pool.size + first); }
  INLINE u64* keys() const { return call.keys + call.leader(job) * call.pool.size + first; }

  // Calls visit(i, the sums that go left) for `n` turns from `turn` on.
  template <class Visit>
  INLINE void for_left_sums(int channel, Sums total, int side, int turn, int n, Visit visit) const {
    const Sums* cells = call.cells(job, channel) + first;
    if (!categorical) {
      const Sums missing = side ? total - cells[count] : Sums{0, 0};
      for (int i = 0; i < n; i++) visit(i, cells[turn + !side + i] + missing);
    } else if (one_hot) {
      const Sums others = side && width > count ? total - cells[count] : total;
      for (int i = 0; i < n; i++) visit(i, others - cells[turn + i]);
    } else {
      Sums sum = {0, 0};
      for (int k = 0; k < turn + n; k++) {
        sum = sum + cells[u32(keys()[side ? count - 1 - k : k])];
        if (k >= turn) visit(k - turn, side ? sum : total - sum);
      }
    }
  }

  // Sorts the categories by their weights over the whole group. With several outputs, it sorts them by how far their
  // weights agree with the group's own.
  template <class Team>
  INLINE void sort_categories(Team team) const {
    for (int category = team.rank(); category < count; category += team.size()) {
      float key = 0;
      for (int channel = 0; channel < call.outputs; channel++) {
        Sums own = {0, 0}, all = {0, 0};
        for (i64 member = job; member < call.group_end(job) && call.exists(member); member++)
          own = own + call.cells(member, channel)[first + category], all = all + call.children.sums[call.own_place(member) + channel];
        const i64 at = tree * call.channels + channel;
        const float way = call.outputs == 1 ? 1 : bounded_step(side_of(all, 0), call.penalties[at]) * call.units[at].weight;
        key += bounded_step(side_of(own, 0), call.penalties[at]) * way;
      }
      keys()[category] = u64(ordered_bits(canonical(key))) << 32 | category;
    }
    team.sort(keys(), count);
  }

  // Writes the gains of at most kTurns turns, from `turn` on.
  template <int kTurns, bool kBounded>
  INLINE void score(int side, int turn, int n) const {
    const i64 own = call.own_place(job);
    const SharedRules rules = call.rules[tree];
    const float noise = times_power_of_two(1, -call.noise_bits);
    const bool pools = call.outputs > 1;
    const int tried = greater(lesser(n, turns(side) - turn), 0);
    float gain[kTurns], left_hess[kTurns], right_hess[kTurns], left_rows[kTurns], right_rows[kTurns], rows = 0;
    for (int i = 0; i < tried; i++) gain[i] = left_hess[i] = right_hess[i] = left_rows[i] = right_rows[i] = 0;
    if (call.counts_rows) {
      const Sums total = call.children.sums[own + call.channels - 1];
      for_left_sums(call.channels - 1, total, side, turn, tried,
                    [&](int i, Sums left) { left_rows[i] = left.hess, right_rows[i] = total.hess - left.hess; });
      rows = total.hess;
    }
    for (int channel = 0; tried && channel < call.outputs; channel++) {
      const ChannelScorer scorer = call.scorer(tree, own, channel, feature);
      const Sums total = call.children.sums[own + channel];
      const Side whole = side_of(total, rows);
      const Units unit = call.units[tree * call.channels + channel];
      // Before AVX-512, no vector converts 64-bit integers. Apart from them, the gains still go by vectors.
      float left_grads[kTurns], right_grads[kTurns], left_hessians[kTurns], right_hessians[kTurns];
      for_left_sums(channel, total, side, turn, tried, [&](int i, Sums sums) {
        left_grads[i] = sums.grad, right_grads[i] = total.grad - sums.grad;
        left_hessians[i] = sums.hess, right_hessians[i] = total.hess - sums.hess;
      });
      for (int i = 0; i < tried; i++) {
        const Side left = {left_grads[i], left_hessians[i], left_rows[i]}, right = {right_grads[i], right_hessians[i], right_rows[i]};
        gain[i] += scorer.gain<kBounded>(left, right, whole, noise, pools) * unit.gain;
        left_hess[i] += left.hess * unit.hess, right_hess[i] += right.hess * unit.hess;
      }
    }
    for (int i = 0; i < tried; i++) {
      const bool allowed = (lesser(left_hess[i], right_hess[i]) >= rules.min_hess) & (lesser(left_rows[i], right_rows[i]) >= rules.min_rows);
      gain[i] = allowed & (gain[i] == gain[i]) ? gain[i] : -infinity();
    }
    float* out = gains(job) + place(side, turn);
    const int stride = place(side, 1) - place(side, 0);
    for (int i = 0; i < n; i++) out[i * stride] = i < tried ? gain[i] : -infinity();
  }

  template <int kTurns>
  INLINE void score(int side, int turn, int n) const {
    const bool is_bounded = call.directions || call.rules[tree].smoothing > 0 || call.penalties[tree * call.channels].max_weight < infinity();
    is_bounded ? score<kTurns, true>(side, turn, n) : score<kTurns, false>(side, turn, n);
  }

  // Leaves the sum of the group's gains with its leader. A node adds nothing to a candidate that it may not take.
  INLINE void add_up_group(int rank, int size) const {
    float* __restrict sums = gains(job);
    for (i64 member = job + 1; member < call.group_end(job) && call.exists(member); member++) {
      const float* __restrict own = gains(member);
      for (int i = rank; i < sides() * width; i += size)
        sums[i] = own[i] == -infinity() ? sums[i] : sums[i] == -infinity() ? own[i] : sums[i] + own[i];
    }
  }

  // Returns the gain and the place of the best candidate, or of the best at a random cut. `highest` combines what the
  // team's threads have found.
  template <class Highest>
  INLINE u64 select(int rank, int size, Highest highest) const {
    const float* own = gains(job);
    const int places = sides() * width;
    const auto key = [=](int i) { return u64(ordered_bits(own[i])) << 32 | ~u32(2 * first + i); };
    u64 best = 0, drawn = 0;
    if (!call.is_random) {
      for (int i = rank; i < places; i += size) best = greater(best, key(i));
      return highest(best);
    }
    const u32 seed = draw(call.nodes.path[job], ~u32(feature));
    for (int i = rank; i < places; i += size) drawn = greater<u64>(drawn, own[i] > -infinity() ? draw(seed, cut_at(i)) : 0);
    drawn = highest(drawn);
    for (int i = rank; i < places; i += size) best = greater(best, draw(seed, cut_at(i)) == drawn ? key(i) : 0);
    return highest(best);
  }

  INLINE Sums left_sums(int channel, int side, int turn) const {
    Sums left;
    for_left_sums(channel, call.children.sums[call.own_place(job) + channel], side, turn, 1, [&](int, Sums sums) { left = sums; });
    return left;
  }

  INLINE void write_children(int channel, int side, int turn, float left_rows, float rows) const {
    const i64 own = call.own_place(job), first_child = call.child_place(tree, call.nodes.id[job], 0) + channel;
    const Sums total = call.children.sums[own + channel], left = left_sums(channel, side, turn);
    const ChannelScorer scorer = call.scorer(tree, own, channel, feature);
    const Side sides[2] = {side_of(left, left_rows), side_of(total - left, rows - left_rows)};
    float left_weight, right_weight;
    scorer.weigh(sides[0], sides[1], side_of(total, rows), left_weight, right_weight);
    for (int child = 0; child < 2; child++) {
      const i64 at = first_child + child * call.channels;
      const int sign = child ? -scorer.direction : scorer.direction;
      const float middle = (left_weight + right_weight) / 2;
      call.children.sums[at] = child ? total - left : left;
      call.children.bounds[at] = {sign < 0 ? middle : scorer.bounds.low, sign > 0 ? middle : scorer.bounds.high};
      call.children.weights[at] = scorer.smoothed(sides[child], scorer.penalties);
    }
  }

  INLINE void write_categories(int rank, int size, int side, int turn) const {
    const auto in_order = [&](int k) { return u32(keys()[k]); };
    const int end = side ? count - 1 - turn : turn + 1;
    const u8* seen = call.seen + tree * call.pool.size + first;
    u32* bitset = call.best.categories + job * call.bitset_words;
    for (int word = rank; word < call.bitset_words; word += size) bitset[word] = 0;
    // Each word has one writer, so that no two threads change it at once.
    for (int k = 0; categorical && k < count; k++) {
      const u32 category = one_hot ? k : in_order(k);
      if (category / 32 % size != rank) continue;
      bitset[category / 32] |= u32(!seen[category] ? side : one_hot ? k == turn : k < end) << category % 32;
    }
  }
};

// Makes a node's candidate and its children from its group's winner. A team of `size` threads shares the channels.
INLINE void write_winner(const ChannelSplits& call, i64 job, int rank, int size) {
  const i64 leader = call.leader(job);
  const u64 winner = call.winners[leader];
  const float gain = from_ordered_bits(winner >> 32);
  if (!(gain > 0 && gain >= call.rules[call.tree_of(job)].gamma)) {
    if (rank == 0) call.best.score[job] = -infinity();
    return;
  }
  const u32 at = ~u32(winner);
  const SplitCandidates candidates(call, job, last_at_most<int>(call.offsets, call.size[1], at / 2));
  const int place = at - 2 * candidates.first, side = candidates.side_at(place), turn = candidates.turn_at(place), last = call.channels - 1;
  const float left_rows = call.counts_rows ? candidates.left_sums(last, side, turn).hess : 0;
  const float rows = call.counts_rows ? call.children.sums[call.own_place(job) + last].hess : 0;
  for (int channel = rank; channel < call.channels; channel += size) candidates.write_children(channel, side, turn, left_rows, rows);
  candidates.write_categories(rank, size, side, turn);
  if (rank) return;
  int members = 0;
  while (leader + members < call.group_end(leader) && call.exists(leader + members)) members++;
  call.best.score[job] = gain / members, call.best.feature[job] = candidates.feature;
  call.best.cut[job] = candidates.categorical ? 0 : candidates.cut_at(place), call.best.missing_left[job] = candidates.missing_left(side);
  call.best.left_sums[job] = candidates.left_sums(0, side, turn);
}
