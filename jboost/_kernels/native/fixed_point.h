// Chooses the powers of two that turn gradients into integers. grower/fixed_point.py has the reference, and the reasons.
#pragma once
#include "gain.h"
#include "team.h"

constexpr int kExponents = 256;

INLINE int exponent_field(float x) { return bits_as<u32>(x) >> 23 & 255; }

struct CountExponents {
  const int* size;           // the numbers of rows and features that are not padding
  const float *grad, *hess;  // [trees, rows]
  int* counts;               // [trees, 2, 256], zeroed
  i64 trees, rows;
};

struct ChooseScales {
  const int* counts;       // [trees, 2, 256]
  const int* extra_bits;   // [trees], or null
  const Penalties* given;  // [trees]
  int* powers;             // [trees, 2]
  Penalties* penalties;    // [trees]
  u8 *keep_all, *finite;   // [trees]
  i64 trees, grad_bits, hess_bits, median_bits, total_bits;

  template <class Team>
  INLINE int choose_power(Team team, const int* all, int largest_bits, int extra) const {
    const auto count = [=](int field) { return field > 0 && field < kExponents - 1 ? all[field] : 0; };
    int own = 0, below_largest = 0, below_median = 0;
    for (int field = team.rank(); field < kExponents; field += team.size()) own += count(field);
    const int total = team_sum(team, own);
    scan(team, kExponents, count, [&](int field, int before) {
      const int running = before + count(field);
      below_largest += running < total, below_median += running < total - running;
    });
    const int largest = team_sum(team, below_largest), median = team_sum(team, below_median);
    i64 bound = 0;
    for (int field = team.rank(); field < kExponents; field += team.size())
      bound += i64(count(field)) << lesser(greater(field - largest + 31, 0), 31);
    const int sum_field = largest - 31 + bit_length(team_sum(team, bound));
    const int power = lesser<int>(greater<int>(largest_bits - largest, median_bits - median) + extra, total_bits - sum_field);
    return lesser(greater(power + 126, -126), 127);
  }

  template <class Team>
  INLINE void run(Team team, i64 tree) const {
    const int *of_grad = counts + tree * 2 * kExponents, *of_hess = of_grad + kExponents;
    const int extra = extra_bits ? extra_bits[tree] : 0;
    const int grad = choose_power(team, of_grad, grad_bits, extra), hess = choose_power(team, of_hess, hess_bits, extra);
    if (team.rank()) return;
    const auto scaled = [](float x, int power) { return lesser(times_power_of_two(x, power), kLargestFloat / 4); };
    const Penalties own = given[tree];
    penalties[tree] = {scaled(own.reg_lambda, hess), scaled(own.reg_alpha, grad), greater(scaled(own.min_hess, hess), 1.f),
                       scaled(own.gamma, 2 * grad - hess), times_power_of_two(own.max_weight, grad - hess)};
    powers[2 * tree] = grad, powers[2 * tree + 1] = hess;
    keep_all[tree] = !of_hess[0], finite[tree] = !of_grad[kExponents - 1] && !of_hess[kExponents - 1];
  }
};
