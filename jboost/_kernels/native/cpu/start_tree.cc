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

INLINE void start_block(const StartTree& call, i64 tree, int begin, int length) {
  const i64 first = tree * call.index.rows + begin;
  const float *grad = call.grad + first, *hess = call.hess + first;
  Pair* __restrict pairs = call.pairs + first;
  const Pair scale = call.scale(tree);
  for (int i = 0; i < length; i++) {
    const Pair pair = quantize(grad[i], hess[i], scale);
    pairs[i].grad = pair.grad, pairs[i].hess = pair.hess;
  }
  const Sums total = sum_of(pairs, length);
  fetch_add(call.totals[tree].grad, total.grad), fetch_add(call.totals[tree].hess, total.hess);
  if (tree % call.channels) return;
  const i64 owner = tree / call.channels;
  const u8* counted = call.counted ? call.counted + owner * call.index.rows + begin : nullptr;
  const auto adds = [](const Pair& pair) { return (pair.grad != 0) | (pair.hess != 0); };
  int kept = length;
  if (counted) kept = std::count(counted, counted + length, 1);
  else if (!call.keep_all[tree])
    for (int i = 0; i < length; i++) kept -= !adds(pairs[i]);
  int* order = call.index.buffer(owner, 0) + fetch_add(call.index.span(owner, 0).count, kept);
  if (kept == length)
    for (int i = 0; i < length; i++) order[i] = begin + i;
  else if (counted)
    for (int i = 0, at = 0; at < kept; i++) order[at] = begin + i, at += counted[i];
  else
    for (int i = 0, at = 0; at < kept; i++) order[at] = begin + i, at += adds(pairs[i]);
}

}  // namespace

CPU_KERNEL(start_tree, StartTree) {
  const i64 pair_bytes = call.trees * call.index.rows * sizeof(Pair);
  prefer_huge_pages(call.pairs, pair_bytes), prefer_huge_pages(call.index.order, pair_bytes / call.channels);
  const i64 rows = call.size[0], blocks = ceil_div(rows, kBlock);
  threads.run(call.trees * blocks, call.trees * rows, [&](i64 task) {
    const i64 begin = task % blocks * kBlock;
    vectorized<start_block>(call, task / blocks, begin, lesser(kBlock, rows - begin));
  });
}

CPU_KERNEL(reserve_pool, ReservePool) {
  const i64 bytes = call.trees * call.pool.slots * call.pool.size * sizeof(Sums);
  // A small table leaves most of a small pool untouched.
  if (bytes > 1 << 25 || call.trees * call.rows > 1 << 19) prefer_huge_pages(call.pool.cells, bytes);
}
