// Chooses the powers of two that turn gradients into integers.
#include "../fixed_point.h"

#include "team.h"

namespace {

constexpr i64 kBlock = 32768;

void count_block(const float* values, i64 length, int* counts) {
  // Neighbours often share an exponent; separate tallies keep them from waiting on each other.
  constexpr int kTallies = 4;
  int tallies[kExponents][kTallies] = {};
  i64 i = 0;
  for (; i + kTallies <= length; i += kTallies)
    for (int t = 0; t < kTallies; t++) tallies[exponent_field(values[i + t])][t]++;
  for (; i < length; i++) tallies[exponent_field(values[i])][0]++;
  for (int e = 0; e < kExponents; e++)
    if (const int count = tallies[e][0] + tallies[e][1] + tallies[e][2] + tallies[e][3]) fetch_add(counts[e], count);
}

}  // namespace

CPU_KERNEL(count_exponents, CountExponents) {
  const i64 rows = call.size[0], blocks = ceil_div(rows, kBlock);
  threads.run(call.trees * blocks, call.trees * rows, [&](i64 task) {
    const i64 tree = task / blocks, begin = task % blocks * kBlock;
    const i64 first = tree * call.rows + begin, length = lesser(kBlock, rows - begin);
    count_block(call.grad + first, length, call.counts + tree * 2 * kExponents);
    count_block(call.hess + first, length, call.counts + (tree * 2 + 1) * kExponents);
  });
}

CPU_KERNEL(choose_scales, ChooseScales) {
  threads.run(call.trees, call.trees * 1000, [&](i64 tree) { call.run(Solo(), tree); });
}
