// One output's part in the score of a split, operation for operation as in channel_score.py.
#pragma once
#include "gain.h"

// A tree's rules that span its channels.
struct SharedRules {
  float min_hess, gamma, min_rows, smoothing;
};

// What brings a channel's fixed point to that of its tree.
struct Units {
  float gain, hess, weight;
};

// The rows on one side of a split.
struct Side {
  float grad, hess, rows;
};

INLINE Side side_of(Sums sums, float rows) { return {float(sums.grad), float(sums.hess), rows}; }
INLINE float clip(float x, Bounds bounds) { return lesser(greater(x, bounds.low), bounds.high); }

INLINE float newton_step(Side side, const Penalties& penalties) {
  const float free = -shrink(side.grad, penalties.reg_alpha) / (side.hess + penalties.reg_lambda);
  return side.hess > 0 ? clip(free, {-penalties.max_weight, penalties.max_weight}) : 0.f;
}

// Of one node and one output.
struct OutputScorer {
  Penalties penalties;
  Bounds bounds;
  float weight, smoothing;  // the node's weight, before its bounds
  int direction;

  INLINE float smoothed(Side side, const Penalties& own) const {
    const float step = newton_step(side, own), shrunk = weight + (step - weight) / (1 + smoothing / side.rows);
    return smoothing > 0 ? shrunk : step;
  }

  INLINE float bounded(Side side) const { return clip(smoothed(side, penalties), bounds); }

  // Children that go the wrong way both take the weight that suits them together. Says whether they do.
  INLINE bool weigh(Side left, Side right, Side whole, float& left_weight, float& right_weight) const {
    const float pooled = clip(smoothed(whole, {2 * penalties.reg_lambda, 2 * penalties.reg_alpha, 0, 0, penalties.max_weight}), bounds);
    const float own_left = bounded(left), own_right = bounded(right);
    const bool wrong_way = float(direction) * (own_right - own_left) < 0;
    left_weight = wrong_way ? pooled : own_left, right_weight = wrong_way ? pooled : own_right;
    return wrong_way;
  }

  template <bool kBounded>
  INLINE float score(Side side, float at) const {
    const float shrunk = shrink(side.grad, penalties.reg_alpha), curvature = side.hess + penalties.reg_lambda;
    float score = shrunk * shrunk / curvature;
    if (kBounded) {
      const float pull = -(side.grad + copysignf(penalties.reg_alpha, at)) / curvature;
      const float elsewhere = at * curvature * (pull + pull - at);
      score = at == -shrunk / curvature ? score : elsewhere;
    }
    return side.hess > 0 ? score : 0.f;
  }

  // A gain below `noise` times the score is none. Unless it `pools`, one that goes the wrong way is NaN.
  template <bool kBounded>
  INLINE float gain(Side left, Side right, Side whole, float noise, bool pools) const {
    float left_weight = 0, right_weight = 0;
    const bool is_barred = kBounded && weigh(left, right, whole, left_weight, right_weight) & !pools;
    const float both = score<kBounded>(left, left_weight) + score<kBounded>(right, right_weight);
    const float gain = both - score<kBounded>(whole, kBounded ? bounded(whole) : 0);
    return is_barred ? bits_as<float>(0x7fc00000u) : fabsf(gain) <= noise * fabsf(both) ? 0.f : gain;
  }
};
