// Finds Shapley values.
#include "../shapley.h"

#include "runtime.h"

namespace {

INLINE void explain_block(const Shapley& call, i64 forest, i64 block, Frame<kAbreast>* frames, double* sums) {
  const float* rows = call.table + block * call.features * kAbreast;
  for (i64 tree = forest * call.trees; tree < (forest + 1) * call.trees; tree++)
    explain_tree<kAbreast>(call, tree, rows, frames, [sums](i64 feature, const float* parts) {
      for (int i = 0; i < kAbreast; i++) sums[feature * kAbreast + i] += parts[i];
    });
}

}  // namespace

CPU_KERNEL(shapley, Shapley) {
  const i64 blocks = call.blocks_in_use(), tasks = call.forests * blocks, cells = call.features * kAbreast;
  threads.run(tasks, tasks * call.trees * call.forest.nodes * 20, [&](i64 task) {
    std::vector<Frame<kAbreast>> frames(*call.deepest);
    std::vector<double> sums(cells);
    vectorized<explain_block>(call, task / blocks, task % blocks, frames.data(), sums.data());
    std::copy(sums.begin(), sums.end(), call.sums + (task / blocks * call.blocks + task % blocks) * cells);
  });
}
