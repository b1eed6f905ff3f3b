// The gain of a split, operation for operation as in grower/gain.py. Everything is in fixed-point units.
#pragma once
#include "common.h"

struct Penalties {
  float reg_lambda, reg_alpha, min_hess, gamma, max_weight;
};

// The lowest and the highest weight that a node may take.
struct Bounds {
  float low, high;
};

INLINE float clip(float x, Bounds bounds) { return lesser(greater(x, bounds.low), bounds.high); }

// XLA divides to within two units of the last place on a GPU. What the model keeps is divided the same way.
INLINE float divide_as_xla(float a, float b) {
#ifdef __CUDACC__
  asm("div.full.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return a / b;
#endif
}

// The gradient sum after L1 regularisation.
INLINE float shrink(float grad, float reg_alpha) { return copysignf(greater(fabsf(grad) - reg_alpha, 0.f), grad); }

// A leaf of weight w scores -(2Gw + (H + lambda)w^2 + 2 alpha |w|). Its `curvature` is H + lambda.
template <bool kAsXla = false>
struct Leaf {
  INLINE static float divide(float a, float b) { return kAsXla ? divide_as_xla(a, b) : a / b; }
  INLINE static float newton_step(float shrunk, float curvature) { return divide(-shrunk, curvature); }
  INLINE static float best_score(float shrunk, float curvature) { return divide(shrunk * shrunk, curvature); }

  // The score at a weight that a bound or smoothing has moved away from Newton's step.
  INLINE static float score_at(float weight, float grad, float reg_alpha, float curvature) {
    const float pull = divide(-(grad + copysignf(reg_alpha, weight)), curvature);
    return weight * curvature * (pull + pull - weight);
  }
};

// Scores the splits of one node of a plain tree. It is the fast case of `ChannelScorer`, for a single output without
// smoothing. It leaves out the node's own score, which is the same for all of them.
struct Scorer {
  Penalties penalties;
  Bounds bounds;
  int direction;  // the feature's monotone constraint

  INLINE bool is_bounded() const { return direction || bounds.low > -infinity() || bounds.high < infinity(); }

  // Returns the score of a leaf at its best weight. With bounds, it also sets that weight.
  template <bool kBounded, bool kAsXla = false>
  INLINE float node(float grad, float hess, float& weight) const {
    const float shrunk = shrink(grad, penalties.reg_alpha), curvature = hess + penalties.reg_lambda;
    const float free_score = Leaf<kAsXla>::best_score(shrunk, curvature);
    if (!kBounded) return free_score;
    const float free_weight = Leaf<kAsXla>::newton_step(shrunk, curvature);
    weight = clip(free_weight, bounds);
    const float clipped_score = Leaf<kAsXla>::score_at(weight, grad, penalties.reg_alpha, curvature);
    return weight == free_weight ? free_score : clipped_score;
  }

  // Returns the sum of both children's scores, or minus infinity for a split that is not allowed.
  template <bool kBounded>
  INLINE float split(float left_grad, float left_hess, float right_grad, float right_hess) const {
    float left_weight = 0, right_weight = 0;
    const float score =
        node<kBounded>(left_grad, left_hess, left_weight) + node<kBounded>(right_grad, right_hess, right_weight);
    bool allowed = (left_hess >= penalties.min_hess) & (right_hess >= penalties.min_hess);
    if (kBounded) allowed &= !(float(direction) * (right_weight - left_weight) < 0) & (score == score);
    return allowed ? score : -infinity();
  }

  template <bool kBounded>
  INLINE float split(Sums left, Sums right) const {
    return split<kBounded>(float(left.grad), float(left.hess), float(right.grad), float(right.hess));
  }
};

// The sums and the number of the rows on one side of a split.
struct Side {
  float grad, hess, rows;
};

INLINE Side side_of(Sums sums, float rows) { return {float(sums.grad), float(sums.hess), rows}; }

// Newton's step within max_delta_step, or 0 for a side without a Hessian.
INLINE float bounded_step(Side side, const Penalties& penalties) {
  const float free = Leaf<>::newton_step(shrink(side.grad, penalties.reg_alpha), side.hess + penalties.reg_lambda);
  return side.hess > 0 ? clip(free, {-penalties.max_weight, penalties.max_weight}) : 0.f;
}

// Scores one output's part in the splits of one node, for any kind of tree.
struct ChannelScorer {
  Penalties penalties;
  Bounds bounds;
  float weight, smoothing;  // the node's own weight before its bounds, and path_smooth
  int direction;

  INLINE float smoothed(Side side, const Penalties& own) const {
    const float step = bounded_step(side, own), shrunk = weight + (step - weight) / (1 + smoothing / side.rows);
    return smoothing > 0 ? shrunk : step;
  }

  INLINE float bounded(Side side) const { return clip(smoothed(side, penalties), bounds); }

  // Sets the children's weights, and returns whether they go against the monotone constraint. If they do, both take
  // the weight that suits them together.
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
    float score = Leaf<>::best_score(shrunk, curvature);
    if (kBounded) {
      const float elsewhere = Leaf<>::score_at(at, side.grad, penalties.reg_alpha, curvature);
      score = at == Leaf<>::newton_step(shrunk, curvature) ? score : elsewhere;
    }
    return side.hess > 0 ? score : 0.f;
  }

  // Returns the gain of a split, or 0 if that is below `noise` times its score. A split against the monotone
  // constraint gets NaN, unless the tree `pools` such children.
  template <bool kBounded>
  INLINE float gain(Side left, Side right, Side whole, float noise, bool pools) const {
    float left_weight = 0, right_weight = 0;
    const bool is_barred = kBounded && weigh(left, right, whole, left_weight, right_weight) & !pools;
    const float both = score<kBounded>(left, left_weight) + score<kBounded>(right, right_weight);
    const float gain = both - score<kBounded>(whole, kBounded ? bounded(whole) : 0);
    return is_barred ? bits_as<float>(0x7fc00000u) : fabsf(gain) <= noise * fabsf(both) ? 0.f : gain;
  }
};
