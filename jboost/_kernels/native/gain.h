// The score of a split, operation for operation as in gain.py. Everything is in fixed-point units.
#pragma once
#include "common.h"

struct Penalties {
  float reg_lambda, reg_alpha, min_hess, gamma, max_weight;
};

struct Bounds {
  float low, high;
};

INLINE float shrink(float grad, float reg_alpha) { return copysignf(greater(fabsf(grad) - reg_alpha, 0.f), grad); }

// XLA divides to within two units of the last place on a GPU. What the model keeps is divided the same way.
INLINE float divide_as_xla(float a, float b) {
#ifdef __CUDACC__
  asm("div.full.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return a / b;
#endif
}

struct Scorer {
  Penalties penalties;
  Bounds bounds;
  int direction;  // the feature's monotone constraint

  INLINE bool is_bounded() const { return direction || bounds.low > -infinity() || bounds.high < infinity(); }

  template <bool kBounded, bool kAsXla = false>
  INLINE float node(float grad, float hess, float& weight) const {
    const auto divide = [](float a, float b) { return kAsXla ? divide_as_xla(a, b) : a / b; };
    const float shrunk = shrink(grad, penalties.reg_alpha), curvature = hess + penalties.reg_lambda;
    const float free_score = divide(shrunk * shrunk, curvature);
    if (!kBounded) return free_score;
    const float free_weight = divide(-shrunk, curvature);
    weight = lesser(greater(free_weight, bounds.low), bounds.high);
    const float pull = divide(-(grad + copysignf(penalties.reg_alpha, weight)), curvature);
    const float clipped_score = weight * curvature * (pull + pull - weight);
    return weight == free_weight ? free_score : clipped_score;
  }

  // Minus infinity for a split that is not allowed.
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
