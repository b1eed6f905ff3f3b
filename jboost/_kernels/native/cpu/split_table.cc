// Keeps the table of splits.
#include "../split_table.h"

#include "team.h"

CPU_KERNEL(start_table, StartTable) {
  threads.run(call.trees, call.trees * call.features * 5, [&](i64 tree) { call.run(Solo(), tree); });
}

CPU_KERNEL(open_nodes, OpenNodes) {
  const i64 children = 2 * call.batch;
  i64 draws = 0;
  for (i64 job = 0; job < call.trees * call.batch; job++)
    if (call.entries[job] >= 0 && call.samples_columns(job / call.batch)) draws += 2 * call.features;
  if (draws) return threads.run(call.trees * children, draws * 10, [&](i64 i) { call.run(Solo(), i / children, i % children); });
  for (i64 tree = 0; tree < call.trees; tree++)
    for (int child = 0; child < children; child++) call.run(Solo(), tree, child);
}

CPU_KERNEL(append_splits, AppendSplits) {
  for (i64 tree = 0; tree < call.trees; tree++) call.run(Solo(), tree);
}

CPU_KERNEL(finish_tree, FinishTree) {
  threads.run(call.trees, call.trees * call.splits * 10, [&](i64 tree) { call.run(Solo(), tree); });
}
