// Walks packed routes as they are. Several walks descend side by side without branches, so that their loads overlap.
#pragma once
#include "../walking.h"

constexpr int kBlock = 256;  // rows that stay in cache while the trees pass
constexpr int kAbreast = 16;
constexpr int kNanosecondsAbreast = 8;  // roughly, for one row and one tree

// Calls found(i, leaf) for each of kAbreast walks, in order. The i-th has its root at root_of(i), and its values from
// value_of(i, feature).
template <class RootOf, class ValueOf, class Found>
INLINE void walk_abreast(const Forest forest, RootOf root_of, ValueOf value_of, Found found) {
  int nodes[kAbreast] = {};
  for (int leaves = 0; leaves >= 0;) {
    leaves = -1;
#pragma GCC unroll 16
    for (int i = 0; i < kAbreast; i++) {
      const Route route = forest.routes[root_of(i) + nodes[i]];
      const int next = route.left + goes_right(value_of(i, route.feature), route, forest.sets, root_of(i) + nodes[i]);
      nodes[i] = greater(nodes[i], next);  // a leaf's `next` is at most 0
      leaves &= forest.routes[root_of(i) + nodes[i]].left;
    }
  }
  for (int i = 0; i < kAbreast; i++) found(i, nodes[i]);
}

// Calls body(forest) in a way that lets the compiler drop the categorical test where the forest has no categories.
template <class Body>
INLINE void with_sets_if_any(const Forest& forest, Body body) {
  if (forest.sets.bitset_words) body(forest);
  else body(Forest{forest.routes, {}, forest.nodes, forest.starts});
}

// Calls found(row, leaf) for rows [begin, end) in one tree.
template <class Reader, class Found>
__attribute__((flatten)) void walk_tree(const Forest& tree, const Reader read, i64 begin, i64 end, Found found) {
  with_sets_if_any(tree, [=](const Forest own) {
    i64 row = begin;
    for (; row + kAbreast <= end; row += kAbreast)
      walk_abreast(own, [](int) { return 0; }, [=](int i, int feature) { return read(row + i, feature); },
                   [=](int i, int leaf) { found(row + i, leaf); });
    for (; row < end; row++) found(row, own.leaf(read, row));
  });
}
