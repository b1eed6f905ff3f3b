// Sums values by leaf.
#include "../leaf_sums.h"

#include "runtime.h"

namespace {

constexpr i64 kBlock = 1024;

INLINE void sum_rows(const LeafSums& call, i64 which, i64 begin, i64 end) {
  const float *values = call.values + which * call.rows, scale = times_power_of_two(1, call.powers[which]);
  const int* leaves = call.leaves + which / call.channels * call.rows;
  std::vector<Sums> own(call.nodes);
  for (int wholes[kBlock], rests[kBlock]; begin < end; begin += kBlock) {
    const int length = lesser(kBlock, end - begin);
    for (int i = 0; i < length; i++) LeafSums::split(values[begin + i], scale, wholes[i], rests[i]);
    for (int i = 0; i < length; i++) own[leaves[begin + i]] = own[leaves[begin + i]] + Sums{wholes[i], rests[i]};
  }
  Sums* sums = call.sums + which * call.nodes;
  for (i64 node = 0; node < call.nodes; node++)
    if (!is_empty(own[node])) fetch_add(sums[node].grad, own[node].grad), fetch_add(sums[node].hess, own[node].hess);
}

}  // namespace

CPU_KERNEL(leaf_sums, LeafSums) {
  const i64 lists = call.trees * call.channels, parts = ceil_div(threads.worth(lists * call.rows), lists);
  threads.run(lists * parts, lists * call.rows, [&](i64 task) {
    const i64 part = task % parts;
    vectorized<sum_rows>(call, task / parts, part * call.rows / parts, (part + 1) * call.rows / parts);
  });
}
