// Predicts from a sparse table. Each row is spread out over its features once, so that no node has to search it.
#pragma once
#include "../walking.h"
#include "runtime.h"

inline void sum_leaves_spread(const SumLeaves& call, const Threads& threads) {
  const Matrix& table = call.matrix;
  const float *values = static_cast<const float*>(table.data), *absent = static_cast<const float*>(table.absent);
  const i64 n_sums = call.models * call.outputs, nanoseconds = n_sums * call.trees_used(0) * table.rows() * 16;
  const i64 tasks = lesser<i64>(table.rows(), 4 * threads.worth(nanoseconds) - 3);
  threads.run(tasks, nanoseconds, [&](i64 task) {
    std::vector<float> spread(absent, absent + table.features());
    const auto read = [own = spread.data()](i64, int feature) { return own[feature]; };
    for (i64 row = task * table.rows() / tasks; row < (task + 1) * table.rows() / tasks; row++) {
      for (int at = table.starts[row]; at < table.starts[row + 1]; at++) spread[table.keys[at]] = values[at];
      for (i64 which = 0; which < n_sums; which++) {
        const i64 model = which / call.outputs, output = which % call.outputs;
        float sum = 0;
        for (int nth = 0, trees = call.trees_used(model); nth < trees; nth++) {
          const i64 tree = call.tree(model, output, nth);
          sum += call.value(tree, read, row);
        }
        call.sums[which * call.rows + row] = sum;
      }
      for (int at = table.starts[row]; at < table.starts[row + 1]; at++) spread[table.keys[at]] = absent[table.keys[at]];
    }
  });
}
