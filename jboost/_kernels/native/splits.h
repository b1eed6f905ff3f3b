// Finds the best split of each node of plain trees. It is a fast path, and grower/search.py has the reference.
#pragma once
#include "growing.h"

// One split candidate of one node, with its score.
struct Candidate {
  i64 score_bits, feature, cut, missing_left;
  Sums left;

  INLINE static Candidate none() { return {bits_as<u32>(-infinity()), 0, 0, 0, {0, 0}}; }
  INLINE float score() const { return bits_as<float>(u32(score_bits)); }
  INLINE bool beats(const Candidate& other) const {
    return score() > other.score() || (score() == other.score() && feature < other.feature);
  }
};

struct BestSplits {
  const int* size;             // the numbers of rows and features that are not padding
  const int* offsets;          // [features + 1]
  const int* n_bins;           // [features]
  const int* n_categories;     // [features], or null
  const int* directions;       // [features], or null
  const u8* seen;              // [trees, cells]: whether a category has training rows, or null
  Nodes nodes;                 // [trees, batch]
  const u8* in_tree;           // [trees, features]: the cells of the features that it leaves out are junk
  const Penalties* penalties;  // [trees]
  const Limits* limits;        // [trees]
  Pool pool;                   // [trees]
  Candidate* partial;          // [trees, batch, chunks + category_chunks], scratch, or null if each chunk is a part of `best`
  u64* keys;                   // [trees, batch, cells], scratch for a GPU, where a feature has many categories
  BestCandidates best;         // [trees, batch * parts]
  i64 trees, batch, features, bitset_words, chunks, category_chunks;

  INLINE bool is_categorical(i64 feature) const { return n_categories && n_categories[feature]; }
  INLINE bool is_one_hot(i64 tree, i64 feature) const { return n_categories[feature] < limits[tree].max_cat_to_onehot; }
  INLINE int direction(i64 feature) const { return directions ? directions[feature] : 0; }
  // Says whether the node's children will need its histogram.
  INLINE bool is_kept(i64 job) const { return nodes.depth[job] + 1 < limits[u32(job) / u32(batch)].max_depth; }
  INLINE Candidate* partial_of(i64 job) const { return partial + job * (chunks + category_chunks); }
  INLINE u32* bitset_of(i64 part) const { return best.categories + part * bitset_words; }

  INLINE void store(i64 job, const Candidate& winner) const {
    best.score[job] = winner.score(), best.feature[job] = winner.feature;
    best.cut[job] = is_categorical(winner.feature) ? 0 : winner.cut;
    best.missing_left[job] = winner.missing_left, best.left_sums[job] = winner.left;
  }
};

// The split candidates of one node on one categorical feature. A candidate's cut is the category that goes right, or
// the last in order of those that do.
struct Categories {
  const Sums* cells;
  const u8* seen;
  Sums total;
  Scorer scorer, weigher;
  int feature, count;
  int tries;  // how many cuts are tried from each end of the order
  bool one_hot;

  INLINE Categories(const BestSplits& call, i64 job, int feature)
      : total(call.nodes.sums[job]), feature(feature), count(call.n_categories[feature]) {
    const i64 tree = u32(job) / u32(call.batch);
    const Penalties penalties = call.penalties[tree];
    cells = call.pool.slot(tree, call.nodes.slot[job]) + call.offsets[feature];
    seen = call.seen + tree * call.pool.size + call.offsets[feature];
    scorer = {penalties, call.nodes.bounds[job], 0}, weigher = {penalties, {-penalties.max_weight, penalties.max_weight}, 0};
    tries = lesser(count, call.limits[tree].max_cat_threshold) - 1, one_hot = call.is_one_hot(tree, feature);
  }

  // Returns a key that sorts the categories by weight, and holds the category in its lower half.
  INLINE u64 key(int category) const {
    float weight = 0;
    if (cells[category].hess > 0) weigher.node<true>(float(cells[category].grad), float(cells[category].hess), weight);
    return u64(ordered_bits(canonical(weight))) << 32 | category;
  }

  INLINE Candidate candidate(Sums right, int cut, bool missing_left) const {
    return {bits_as<u32>(scorer.split<true>(total - right, right)), feature, cut, missing_left, total - right};
  }

  // Says whether a split sends a category right. `last` is the key of the split's cut.
  INLINE bool goes_right(int category, const Candidate& split, u64 last) const {
    if (category >= count) return false;
    if (!seen[category]) return !split.missing_left;
    return one_hot ? category == split.cut : key(category) <= last;
  }
};
