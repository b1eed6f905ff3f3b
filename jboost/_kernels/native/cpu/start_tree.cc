// Rounds the gradients and puts the rows in the root.
#include "../start_tree.h"

#include "runtime.h"

namespace {

constexpr i64 kBlock = 4096;

// Before AVX-512, vectors convert floats only to 32-bit integers.
INLINE Sums sum_of(const Pair* pairs, int length) {
  i64 grad = 0, hess = 0;
  int too_large = 0;
  for (int i = 0; i < length; i++) too_large |= (fabsf(pairs[i].grad) >= 0x1p31f) | (fabsf(pairs[i].hess) >= 0x1p31f);
  if (too_large)
    for (int i = 0; i < length; i++) grad += i64(pairs[i].grad), hess += i64(pairs[i].hess);
  else
    for (int i = 0; i < length; i++) grad += int(pairs[i].grad), hess += int(pairs[i].hess);
  return {grad, hess};
}

INLINE void round_block(const RoundPairs& call, i64 tree, int begin, int length) {
  const i64 first = tree * call.rows + begin;
  const float *grad = call.grad + first, *hess = call.hess + first;
  Pair* __restrict pairs = call.pairs + first;
  const Pair scale = call.scale(tree);
  for (int i = 0; i < length; i++) {
    const Pair pair = quantize(grad[i], hess[i], scale);
    pairs[i].grad = pair.grad, pairs[i].hess = pair.hess;
  }
  const Sums total = sum_of(pairs, length);
  fetch_add(call.totals[tree].grad, total.grad), fetch_add(call.totals[tree].hess, total.hess);
}

INLINE void list_block(const FillRoot& given, i64 owner, int begin, int length) {
  const FillRoot call = given;  // which no store can change
  const int end = begin + length;
  int taken = length;
  if (!call.takes_all(owner))
    for (i64 row = begin; row < end; row++) taken -= !call.takes(owner, row);
  int* order = call.index.buffer(owner, 0) + fetch_add(call.index.span(owner, 0).count, taken);
  if (taken == length)
    for (int i = 0; i < length; i++) order[i] = begin + i;
  else
    for (int row = begin, at = 0; at < taken; row++) order[at] = row, at += call.takes(owner, row);
}

template <auto kStep, class Call>
void for_blocks(const Threads& threads, const Call& call, i64 trees, i64 work) {
  const i64 rows = call.size[0], blocks = ceil_div(rows, kBlock);
  threads.run(trees * blocks, work, [&](i64 task) {
    const i64 begin = task % blocks * kBlock;
    vectorized<kStep>(call, task / blocks, begin, lesser(kBlock, rows - begin));
  });
}

}  // namespace

CPU_KERNEL(round_pairs, RoundPairs) {
  prefer_huge_pages(call.pairs, call.trees * call.rows * sizeof(Pair));
  for_blocks<round_block>(threads, call, call.trees, call.trees * call.size[0]);
}

CPU_KERNEL(fill_root, FillRoot) {
  const i64 owners = call.trees / call.channels, pool_bytes = call.trees * call.pool.slots * call.pool.size * sizeof(Sums);
  prefer_huge_pages(call.index.order, owners * 2 * call.index.rows * sizeof(int));
  // A small table leaves most of a small pool untouched.
  if (pool_bytes > 1 << 25 || call.trees * call.index.rows > 1 << 19) prefer_huge_pages(call.pool.cells, pool_bytes);
  for_blocks<list_block>(threads, call, owners, owners * call.size[0] / (call.takes_all(0) ? 4 : 1));
}
