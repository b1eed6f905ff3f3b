#include "../start_tree.h"

#include "runtime.h"

namespace {

constexpr i64 kBlock = 4096;

INLINE void start_block(const StartTree& call, i64 tree, int begin, int length) {
  const i64 first = tree * call.index.rows + begin;
  const float *grad = call.grad + first, *hess = call.hess + first;
  Pair* __restrict pairs = call.pairs + first;
  const Pair scale = call.scale(tree);
  i64 grad_sum = 0, hess_sum = 0;
  int kept = 0;
  for (int i = 0; i < length; i++) {
    const Pair pair = quantize(grad[i], hess[i], scale);
    pairs[i].grad = pair.grad, pairs[i].hess = pair.hess;
    grad_sum += i64(pair.grad), hess_sum += i64(pair.hess);
    kept += (pair.grad != 0) | (pair.hess != 0);
  }
  fetch_add(call.totals[tree].grad, grad_sum), fetch_add(call.totals[tree].hess, hess_sum);
  if (tree % call.channels) return;
  const i64 owner = tree / call.channels;
  const u8* counted = call.counted ? call.counted + owner * call.index.rows + begin : nullptr;
  if (counted) kept = std::count(counted, counted + length, 1);
  else if (call.keep_all[tree]) kept = length;
  int* order = call.index.buffer(owner, 0) + fetch_add(call.index.span(owner, 0).count, kept);
  if (kept == length)
    for (int i = 0; i < length; i++) order[i] = begin + i;
  else if (counted)
    for (int i = 0, at = 0; at < kept; i++) order[at] = begin + i, at += counted[i];
  else
    for (int i = 0, at = 0; at < kept; i++) order[at] = begin + i, at += (pairs[i].grad != 0) | (pairs[i].hess != 0);
}

}  // namespace

CPU_KERNEL(start_tree, StartTree) {
  const i64 pool_bytes = call.trees * call.pool.slots * call.pool.size * sizeof(Sums), pair_bytes = call.trees * call.index.rows * sizeof(Pair);
  // A small table leaves most of a small pool untouched.
  if (pool_bytes > 1 << 25 || pair_bytes > 1 << 22) prefer_huge_pages(call.pool.cells, pool_bytes);
  prefer_huge_pages(call.pairs, pair_bytes), prefer_huge_pages(call.index.order, pair_bytes / call.channels);
  const i64 rows = call.size[0], blocks = ceil_div(rows, kBlock);
  threads.run(call.trees * blocks, call.trees * rows, [&](i64 task) {
    const i64 begin = task % blocks * kBlock;
    vectorized<start_block>(call, task / blocks, begin, lesser(kBlock, rows - begin));
  });
}
