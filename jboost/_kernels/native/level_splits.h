// Splits of categorical features. The struct mirrors the call in level_splits.py, whose reference gives their order.
#pragma once
#include "growing.h"

struct Categorical {
  int feature, levels;
};

struct LevelSplits {
  const int* offsets;              // [features + 1]
  const Categorical* categorical;  // [count]
  const int* slots;                // [models, batch], negative for no job
  const Sums* totals;              // [models, batch]
  const Bounds* bounds;            // [models, batch]
  const u8* allowed;               // [models, batch, features]
  const Penalties* penalties;      // [models]
  const float* max_weight;         // [models]
  Pool pool;
  Candidate* partial;  // [models, batch, count], scratch. Its feature counts the categorical ones.
  Candidate* best;     // [models, batch]
  u32* sets;           // [models, batch, words]
  i64 models, batch, features, count, words, max_cat_to_onehot, max_cat_threshold;

  INLINE bool is_searched(i64 job, int nth) const { return slots[job] >= 0 && allowed[job * features + categorical[nth].feature]; }

  INLINE Candidate best_of(i64 job) const {
    Candidate winner = Candidate::none();
    for (i64 nth = 0; nth < count && slots[job] >= 0; nth++)
      if (const Candidate& other = partial[job * count + nth]; other.score() > winner.score()) winner = other;
    return winner;
  }

  INLINE void store(i64 job, const Candidate& winner) const {
    best[job] = {winner.score_bits, categorical[winner.feature].feature, 0, winner.missing_left, winner.left};
  }
};

// One feature of one node. A candidate's cut is the level that goes right, or the last in order of those that do.
struct Levels {
  const Sums* cells;
  Sums total;
  Scorer scorer, weigher;
  int nth, count;
  int tries;  // from each end of the order
  bool one_hot;

  INLINE Levels(const LevelSplits& call, i64 job, int nth) : total(call.totals[job]), nth(nth), count(call.categorical[nth].levels) {
    const i64 model = job / call.batch;
    cells = call.pool.slot(model, greater(call.slots[job], 0)) + call.offsets[call.categorical[nth].feature];
    scorer = {call.penalties[model], call.bounds[job], 0};
    weigher = {call.penalties[model], {-call.max_weight[model], call.max_weight[model]}, 0};
    tries = lesser<i64>(count, call.max_cat_threshold) - 1, one_hot = count < call.max_cat_to_onehot;
  }

  // Sorts the levels by weight, and holds the level in its lower half.
  INLINE u64 key(int level) const {
    float weight = 0;
    if (cells[level].hess > 0) weigher.node<true>(float(cells[level].grad), float(cells[level].hess), weight);
    return u64(ordered_bits(canonical(weight))) << 32 | level;
  }

  INLINE Candidate candidate(Sums right, int cut, bool missing_left) const {
    return {bits_as<u32>(scorer.split<true>(total - right, right)), nth, cut, missing_left, total - right};
  }

  INLINE bool goes_right(int level, const Candidate& split) const {
    if (level >= count || split.score() == -infinity()) return false;
    return one_hot ? level == split.cut : key(level) <= key(split.cut);
  }
};
