// Adds up plain trees for many rows of floats. A block keeps its rows in shared memory, and the trees pass through it
// a few at a time. Grid: row blocks x outputs of all models.
#include "../walking.h"
#include "block.cuh"

constexpr int kAbreast = 4;  // trees that a thread walks side by side, so that their loads overlap

// A row goes right if its key is at least the node's. A missing value has the highest key. Where it is to go left,
// one is added to both keys, which wraps it round to 0.
struct alignas(8) Step {
  u32 key;   // or a leaf's value
  u32 rest;  // from the lowest bit: that one; 15 bits of the left child, or 0 at a leaf; the feature's place
};

// A block for each tree. The last of a tree's steps holds the number of its nodes that are in use.
KERNEL(128) write_steps(const SumLeaves call) {
  const i64 nodes = call.forest.nodes, root = blockIdx.x * nodes;
  Step* steps = reinterpret_cast<Step*>(call.steps) + blockIdx.x * (nodes + 1);
  __shared__ int used;
  if (threadIdx.x == 0) used = 1;
  __syncthreads();
  for (int node = threadIdx.x; node < nodes; node += blockDim.x) {
    const Route route = call.forest.routes[root + node];
    const float threshold = bits_as<float>(route.threshold);
    const u32 missing_left = route.flags & 1, key = ordered_bits(threshold < infinity() ? threshold + 0.f : infinity());
    const Step split = {key + missing_left, missing_left | u32(route.left) << 1 | u32(route.feature * call.stride) << 16};
    steps[node] = route.left > 0 ? split : Step{bits_as<u32>(call.values[root + node]), 0};
    if (route.left > 0) atomicMax(&used, route.left + 2);
  }
  __syncthreads();
  if (threadIdx.x == 0) steps[nodes] = {u32(used), 0};
}

KERNEL(512) staged_sums(const SumLeaves call) {
  DYNAMIC_SHARED(u64, shared);
  const u32 features = call.matrix.features(), nodes = call.forest.nodes, stride = call.stride;
  Step* steps = reinterpret_cast<Step*>(shared);  // [kAbreast, nodes]
  u32* keys = reinterpret_cast<u32*>(steps + kAbreast * nodes);  // [features, stride], so that no warp shares a bank
  const i64 first_row = i64(blockIdx.x) * blockDim.x, row = first_row + threadIdx.x;
  const u32 rows = greater<i64>(lesser<i64>(call.matrix.rows() - first_row, blockDim.x), 0);
  const float* table = static_cast<const float*>(call.matrix.data) + first_row * features;
  for (u32 i = threadIdx.x; i < rows * features; i += blockDim.x) {
    const float x = table[i];
    keys[i % features * stride + i / features] = x != x ? kNoValue : ordered_bits(canonical(x));
  }
  const u32* own = keys + threadIdx.x;
  for (i64 lane = blockIdx.y; lane < call.models * call.outputs; lane += gridDim.y) {
    const i64 model = lane / call.outputs, output = lane % call.outputs;
    float sum = 0;
    for (int first = 0, trees = rows ? call.trees_used(model) : 0; first < trees; first += kAbreast) {
      __syncthreads();
#pragma unroll
      for (int k = 0; k < kAbreast; k++) {
        const Step* tree = reinterpret_cast<Step*>(call.steps) + call.tree(model, output, lesser(first + k, trees - 1)) * (nodes + 1);
        for (u32 node = threadIdx.x; node < tree[nodes].key; node += blockDim.x) steps[k * nodes + node] = tree[node];
      }
      __syncthreads();
      if (threadIdx.x >= rows) continue;
      Step at[kAbreast];
      u32 is_moving = 0;
#pragma unroll
      for (int k = 0; k < kAbreast; k++) at[k] = steps[k * nodes], is_moving |= at[k].rest;
      while (is_moving) {
        is_moving = 0;
#pragma unroll
        for (int k = 0; k < kAbreast; k++) {
          const u32 rest = at[k].rest;
          if (rest) at[k] = steps[k * nodes + (rest >> 1 & 0x7fff) + (own[rest >> 16] + (rest & 1) >= at[k].key)];
          is_moving |= at[k].rest;
        }
      }
#pragma unroll
      for (int k = 0; k < kAbreast; k++)
        if (first + k < trees) sum += bits_as<float>(at[k].key);
    }
    if (row < call.rows) call.sums[lane * call.rows + row] = sum;
  }
}
