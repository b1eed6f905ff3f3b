#include "../walking.h"

#include "runtime.h"

namespace {

constexpr int kBlock = 256;  // rows that stay in cache while the trees pass
constexpr int kAbreast = 16;

// Calls found(row, leaf) for rows [begin, end). They descend side by side without branches, so their loads overlap.
template <class Reader, class Found>
INLINE void walk(const Forest tree, const Reader read, i64 begin, i64 end, Found found) {
  for (; begin + kAbreast <= end; begin += kAbreast) {
    int nodes[kAbreast] = {};
    for (int leaves = 0; leaves >= 0;) {
      leaves = -1;
#pragma GCC unroll 16
      for (int i = 0; i < kAbreast; i++) {
        const Route route = tree.routes[nodes[i]];
        const int next = route.left + goes_right(read(begin + i, route.feature), route, tree.sets, nodes[i]);
        nodes[i] = greater(nodes[i], next);  // a leaf's `next` is at most 0
        leaves &= tree.routes[nodes[i]].left;
      }
    }
    for (int i = 0; i < kAbreast; i++) found(begin + i, nodes[i]);
  }
  for (; begin < end; begin++) found(begin, tree.leaf(read, begin));
}

// Lets the compiler drop the categorical test from the loop.
template <class Reader, class Found>
void walk_tree(const Forest& tree, const Reader& read, i64 begin, i64 end, Found found) {
  if (tree.sets.words) walk(tree, read, begin, end, found);
  else walk({tree.routes, {nullptr, 0}, tree.nodes}, read, begin, end, found);
}

}  // namespace

CPU_KERNEL(find_leaves, FindLeaves) {
  constexpr i64 kRows = 8 * kBlock;
  const i64 rows = call.matrix.rows, blocks = ceil_div(rows, kRows);
  with_reader(call.matrix, [&](auto read) {
    threads.run(blocks * call.trees, call.trees * rows * 8, [&](i64 task) {
      const i64 tree = task % call.trees, begin = task / call.trees * kRows;
      walk_tree(call.forest.from(tree), read, begin, lesser(begin + kRows, rows),
                [call, tree](i64 row, int leaf) { call.store(tree, row, leaf); });
    });
  });
}

CPU_KERNEL(sum_leaves, SumLeaves) {
  const i64 rows = call.matrix.rows, blocks = ceil_div(rows, kBlock), lanes = call.models * call.outputs;
  with_reader(call.matrix, [&](auto read) {
    threads.run(lanes * blocks, lanes * call.rounds * call.parallel * rows * 8, [&](i64 task) {
      const i64 lane = task / blocks, model = lane / call.outputs;
      const i64 begin = task % blocks * kBlock, end = lesser(begin + kBlock, rows);
      float* sums = call.sums + lane * rows;
      std::fill(sums + begin, sums + end, 0.f);
      for (i64 nth = 0; nth < call.trees_used(model); nth++) {
        const i64 tree = call.tree(model, lane % call.outputs, nth);
        const float* values = call.values + tree * call.forest.nodes;
        walk_tree(call.forest.from(tree), read, begin, end, [=](i64 row, int leaf) { sums[row] += values[leaf]; });
      }
    });
  });
}
