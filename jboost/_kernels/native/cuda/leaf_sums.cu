// Sums values by leaf. The first nodes are summed in shared memory. Grid: row blocks x channels of all trees.
#include "../leaf_sums.h"
#include "block.cuh"

constexpr int kSharedNodes = 2048;

KERNEL(256) leaf_sums(const LeafSums call) {
  __shared__ Sums own[kSharedNodes];
  const int shared_nodes = lesser<i64>(call.nodes, kSharedNodes);
  for (i64 which = blockIdx.y; which < call.trees * call.channels; which += gridDim.y) {
    Sums* sums = call.sums + which * call.nodes;
    const float scale = times_power_of_two(1, call.powers[which]);
    for (int node = threadIdx.x; node < shared_nodes; node += blockDim.x) own[node] = {0, 0};
    __syncthreads();
    for (i64 row = i64(blockIdx.x) * blockDim.x + threadIdx.x; row < call.rows; row += i64(gridDim.x) * blockDim.x) {
      int whole, rest;
      LeafSums::split(call.values[which * call.rows + row], scale, whole, rest);
      const int leaf = call.leaves[which / call.channels * call.rows + row];
      Sums& target = leaf < kSharedNodes ? own[leaf] : sums[leaf];
      if (whole) atomic_add(target.grad, whole);
      if (rest) atomic_add(target.hess, rest);
    }
    __syncthreads();
    for (int node = threadIdx.x; node < shared_nodes; node += blockDim.x)
      if (!is_empty(own[node])) atomic_add(sums[node].grad, own[node].grad), atomic_add(sums[node].hess, own[node].hess);
  }
}
