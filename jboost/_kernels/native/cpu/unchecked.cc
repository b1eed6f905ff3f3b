// Walks a few rows through a model's own arrays, and checks only the nodes that they reach.
#include "../matrix.h"
#include "runtime.h"

namespace {

// Mirrors the call in unchecked.py.
struct SumUncheckedLeaves {
  const float* table;
  i64 rows, features;
  const int *left, *feature, *threshold;  // [models, rounds, outputs, parallel, nodes]
  const u8 *missing_left, *categorical;
  CategorySets sets;
  const float* values;
  const int* n_rounds;  // [models]
  float* sums;          // [models, outputs, rows]
  i64 models, rounds, outputs, parallel, nodes;

  float leaf_value(i64 tree, const float* row) const {
    for (int node = 0;;) {
      const i64 at = tree * nodes + node;
      const Route route = {left[at], feature[at], threshold[at], missing_left[at] | categorical[at] << 1};
      if (route.left < 0) return values[at];
      if (route.left <= node || route.left >= nodes - 1 || route.feature < 0 || route.feature >= features) return NAN;
      node = route.left + goes_right(row[route.feature], route, sets, at);
    }
  }
};

}  // namespace

CPU_KERNEL(sum_unchecked_leaves, SumUncheckedLeaves) {
  const i64 sums = call.models * call.outputs * call.rows;
  threads.run(sums, 10 * sums * call.rounds * call.parallel, [&](i64 task) {
    const i64 row = task % call.rows, output = task / call.rows % call.outputs, model = task / call.rows / call.outputs;
    float sum = 0;
    for (i64 round = 0; round < lesser<i64>(call.n_rounds[model], call.rounds); round++)
      for (i64 nth = 0; nth < call.parallel; nth++)
        sum += call.leaf_value(((model * call.rounds + round) * call.outputs + output) * call.parallel + nth,
                               call.table + row * call.features);
    call.sums[task] = sum;
  });
}
