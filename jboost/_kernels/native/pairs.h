// Sums LambdaMART's gradients over pairs of rows. pairs.py has the reference, and says what the arrays mean.
#pragma once
#include "common.h"

// Selects a value in a way that a C++ compiler cannot turn into a branch, which would keep it from vectorising the loop.
INLINE float choose(bool first, float a, float b) {
#ifdef __CUDACC__
  return first ? a : b;
#else
  const u32 mask = -u32(first);
  return bits_as<float>((bits_as<u32>(a) & mask) | (bits_as<u32>(b) & ~mask));
#endif
}

// Returns exp(-x) for x >= 0 to about an ulp, and 0 past the normal floats.
// Unlike expf it vectorises, and it is the same on a GPU.
INLINE float exp_of_minus(float x) {
  const float bounded = choose(x < 87.f, x, 87.f);
  const int halvings = int(bounded * 1.44269504f + 0.5f);
  const float rest = (halvings * 0.693359375f - bounded) - halvings * 2.12194440e-4f;  // log 2, in two parts
  float series = 1 / 5040.f;
  series = series * rest + 1 / 720.f, series = series * rest + 1 / 120.f, series = series * rest + 1 / 24.f;
  series = series * rest + 1 / 6.f, series = series * rest + 0.5f, series = series * rest + 1, series = series * rest + 1;
  return choose(x < 87.f, series * bits_as<float>(u32(127 - halvings) << 23), 0);
}

struct Place {
  float score, gain, falling, rising;
  float as_better = 0, as_worse = 0;  // 1 over its position's bias, or 0 where that is not tracked
};

// What one pair of rows adds to the sums. The lower place gets the gradient, and the upper one its negative.
struct PairTerms {
  float grad, hess;
  float upper_loss = 0, lower_loss = 0;  // each over the other place's bias
  bool in_order = false;
};

template <bool kDebiased>
INLINE PairTerms pair_terms(Place upper, Place lower, bool has_worths, bool softened) {
  const bool in_order = upper.gain > lower.gain;
  const float gap = fabsf(upper.score - lower.score), odds = exp_of_minus(gap), likelier = 1 / (1 + odds);
  const float change = choose(in_order, upper.falling - lower.falling, upper.rising - lower.rising);
  const float whole = choose(has_worths, fabsf((upper.gain - lower.gain) * change), choose(upper.gain != lower.gain, 1, 0));
  const float stake = whole / choose(softened, gap + 0.01f, 1);
  const float grad = choose(in_order, odds, -1) * likelier * stake, hess = 2 * greater(odds * likelier * likelier, 1e-16f) * stake;
  const float of_upper = in_order ? upper.as_better : upper.as_worse, of_lower = in_order ? lower.as_worse : lower.as_better;
  if (!kDebiased || stake == 0 || of_upper == 0 || of_lower == 0) return {grad, hess};
  const float loss = (log1pf(odds) + (in_order ? gap : 0)) * stake;
  return {grad * (of_upper * of_lower), hess * (of_upper * of_lower), loss * of_lower, loss * of_upper, in_order};
}

// The losses of one place, over the pairs in which it is the better row and those in which it is the worse.
struct Losses {
  float as_better, as_worse;

  INLINE void add(float loss, bool is_better) { (is_better ? as_better : as_worse) += loss; }
};

struct TopPairSums {
  const float *scores, *gains;    // [batch, places]
  const float *falling, *rising;  // [batch, places]: the worths, or null
  const float* trust;             // [batch, places, 2]: `as_better` and `as_worse`, or null
  const int *start, *stop;        // [batch, places]
  float *grad, *hess, *pull;      // [batch, places]
  Losses* losses;                 // [batch, places], zeroed, or null
  float* pull_below;              // [batch, places], scratch: each top place's part of its query's pull
  i64 batch, places, top, soften;

  INLINE bool has_worths() const { return falling; }
  INLINE bool softened(i64 first, i64 end) const { return soften && scores[first] != scores[end - 1]; }
  template <bool kDebiased>
  INLINE Place place(i64 at, bool has_worths) const {
    return {scores[at], gains[at], has_worths ? falling[at] : 0.f, has_worths ? rising[at] : 0.f,
            kDebiased ? trust[2 * at] : 0.f, kDebiased ? trust[2 * at + 1] : 0.f};
  }
};
