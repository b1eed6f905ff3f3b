// The two passes over the gradients that come before a tree.
#include "../growing.h"
#include "runtime.h"

namespace {

constexpr i64 kCountBlock = 32768, kStartBlock = 4096;

void count_block(const float* values, i64 length, int* counts) {
  // Neighbours often share an exponent; separate tallies keep them from waiting on each other.
  constexpr int kTallies = 4;
  int tallies[256][kTallies] = {};
  i64 i = 0;
  for (; i + kTallies <= length; i += kTallies)
    for (int t = 0; t < kTallies; t++) tallies[exponent_field(values[i + t])][t]++;
  for (; i < length; i++) tallies[exponent_field(values[i])][0]++;
  for (int e = 0; e < 256; e++)
    if (const int count = tallies[e][0] + tallies[e][1] + tallies[e][2] + tallies[e][3]) fetch_add(counts[e], count);
}

VECTORIZED void start_block(const StartTree& call, i64 model, int begin, int length) {
  const i64 first = model * call.index.rows + begin;
  const float *grad = call.grad + first, *hess = call.hess + first;
  Pair* __restrict pairs = call.pairs + first;
  const Pair scale = call.scales[model];
  i64 grad_sum = 0, hess_sum = 0;
  int kept = 0;
  for (int i = 0; i < length; i++) {
    const Pair pair = quantize(grad[i], hess[i], scale);
    pairs[i].grad = pair.grad, pairs[i].hess = pair.hess;
    grad_sum += i64(pair.grad), hess_sum += i64(pair.hess);
    kept += (pair.grad != 0) | (pair.hess != 0);
  }
  fetch_add(call.totals[model].grad, grad_sum), fetch_add(call.totals[model].hess, hess_sum);
  if (call.keep_all[model]) kept = length;
  int* order = call.index.buffer(model, 0) + fetch_add(call.index.span(model, 0).count, kept);
  if (kept == length)
    for (int i = 0; i < length; i++) order[i] = begin + i;
  else
    for (int i = 0, at = 0; at < kept; i++) order[at] = begin + i, at += (pairs[i].grad != 0) | (pairs[i].hess != 0);
}

}  // namespace

CPU_KERNEL(count_exponents, CountExponents) {
  const i64 blocks = ceil_div(call.rows, kCountBlock);
  threads.run(call.models * blocks, call.models * call.rows, [&](i64 task) {
    const i64 model = task / blocks, begin = task % blocks * kCountBlock;
    const i64 first = model * call.rows + begin, length = lesser(kCountBlock, call.rows - begin);
    count_block(call.grad + first, length, call.counts + model * 512);
    count_block(call.hess + first, length, call.counts + model * 512 + 256);
  });
}

CPU_KERNEL(start_tree, StartTree) {
  const i64 rows = call.index.rows, blocks = ceil_div(rows, kStartBlock);
  threads.run(call.models * blocks, call.models * rows, [&](i64 task) {
    const i64 begin = task % blocks * kStartBlock;
    start_block(call, task / blocks, begin, lesser(kStartBlock, rows - begin));
  });
}
