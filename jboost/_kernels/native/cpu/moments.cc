// Finds the sums that a linear leaf is fitted from. Each task sums a run of rows by itself, and then adds to the result.
#include "../moments.h"

#include "runtime.h"

namespace {

constexpr int kLookAhead = 16;

using Doubles = double __attribute__((vector_size(kVector * 8)));
using Wholes = i64 __attribute__((vector_size(kVector * 8)));

template <class Body>
void for_runs(const LeafTerms& call, const Threads& threads, Body body) {
  const i64 nanoseconds = call.trees * call.rows * 10, parts = ceil_div(threads.worth(nanoseconds), call.trees);
  threads.run(call.trees * parts, nanoseconds, [&](i64 task) {
    const i64 tree = task / parts, part = task % parts;
    std::vector<int> used(call.nodes);
    for (i64 node = 0; node < call.nodes; node++) used[node] = call.terms_of(tree * call.nodes + node);
    body(tree, part * call.rows / parts, (part + 1) * call.rows / parts, used.data());
  });
}

template <class Reader>
void gather_rows(const GatherTerms& call, const Reader read, i64 tree, i64 begin, i64 end, const int* used) {
  const i64 columns = 2 + call.terms, root = tree * call.nodes;
  std::vector<int> largest(call.nodes * columns), counts(call.nodes);
  for (i64 row = begin; row < end; row++) {
    if constexpr (std::is_same_v<Reader, FloatReader>) {
      const i64 ahead = lesser(row + kLookAhead, end - 1), leaf = call.leaf_of(tree, ahead);
      for (int term = 0; term < used[leaf - root]; term++) __builtin_prefetch(read.address(ahead, call.feature[leaf * call.terms + term]));
    }
    const i64 node = call.leaf_of(tree, row) - root;
    const float* own = call.gather(read, tree, row, root + node, used[node]);
    if (!own) continue;
    counts[node]++;
    for (int i = 0; i < 2 + used[node]; i++) largest[node * columns + i] = greater(largest[node * columns + i], bits_as<int>(fabsf(own[i])));
  }
  for (i64 node = 0; node < call.nodes; node++) {
    if (!counts[node]) continue;
    fetch_add(call.counts[root + node], counts[node]);
    for (int i = 0; i < columns; i++) fetch_max(call.largest[(root + node) * columns + i], largest[node * columns + i]);
  }
}

INLINE void sum_rows(const SumProducts& call, i64 tree, i64 begin, i64 end, const int* used) {
  const i64 width = call.width, size = (call.terms + 2) * width, root = tree * call.nodes;
  std::vector<i64> sums(call.nodes * size);
  // Rows are scaled a block ahead, since a vector cannot be loaded from stores that are still under way.
  constexpr int kBlock = 32;
  alignas(64) double z[kBlock][kMaxTerms + kVector] = {};
  for (; begin < end; begin += kBlock) {
    const int length = lesser<i64>(kBlock, end - begin);
    for (int i = 0; i < length; i++) {
      const i64 leaf = call.leaf_of(tree, begin + i);
      const float* own = call.columns_of(tree, begin + i);
      const int count = own[0] != 0 || own[1] != 0 ? used[leaf - root] : 0;
      std::fill_n(z[i], kMaxTerms + kVector, 0), z[i][0] = 1;
      for (int term = 0; term < count; term++) z[i][1 + term] = call.scaled(own, leaf, 2 + term);
    }
    for (int i = 0; i < length; i++) {
      const i64 leaf = call.leaf_of(tree, begin + i);
      const float* own = call.columns_of(tree, begin + i);
      const double grad = call.scaled(own, leaf, 0) * call.unit(leaf), hess = call.scaled(own, leaf, 1) * call.unit(leaf);
      for (int first = 0, last = used[leaf - root]; first <= last; first += kVector) {
        Doubles part;
        memcpy(&part, z[i] + first, sizeof part);
        const auto add = [&](i64 row, double factor) {
          i64* place = &sums[(leaf - root) * size + row * width + first];  // not aligned as a vector must be
          Wholes total;
          memcpy(&total, place, sizeof total);
          total += __builtin_convertvector(factor * part, Wholes);
          memcpy(place, &total, sizeof total);
        };
        for (int row = first; row <= last; row++) add(row, hess * z[i][row]);
        add(call.terms + 1, grad);
      }
    }
  }
  for (i64 i = 0; i < call.nodes * size; i++)
    if (sums[i]) fetch_add(call.sums[root * size + i], sums[i]);
}

}  // namespace

CPU_KERNEL(gather_terms, GatherTerms) {
  for_runs(call, threads, [&](i64 tree, i64 begin, i64 end, const int* used) {
    if (call.matrix.starts) gather_rows(call, SparseValueReader{call.matrix}, tree, begin, end, used);
    else gather_rows(call, FloatReader(call.matrix), tree, begin, end, used);
  });
}

CPU_KERNEL(sum_products, SumProducts) {
  for_runs(call, threads, [&](i64 tree, i64 begin, i64 end, const int* used) { vectorized<sum_rows>(call, tree, begin, end, used); });
}
