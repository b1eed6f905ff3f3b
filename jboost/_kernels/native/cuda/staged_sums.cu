// Adds up plain trees for many rows of floats. A block keeps its rows in shared memory, and the trees pass through it
// a few at a time. Grid: row blocks x outputs of all models.
#include "../walking.h"
#include "block.cuh"

constexpr int kAbreast = 4;  // trees that a thread walks side by side, so that their loads overlap

// A row goes right if its key is at least the node's. A missing value has the highest key. Where it is to go left,
// one is added to both keys, which wraps it round to 0. A leaf asks for a feature in front of the real ones, which
// every row misses. So all go right, to the leaf itself, and its key is free to hold its value.
struct alignas(8) Step {
  u32 key;
  u32 rest;  // from the lowest bit: that one; 15 bits of the right child; the place of the feature
};

// The last of a tree's steps says how much of it is in use.
struct alignas(8) Outline {
  u32 nodes, depth;
};

INLINE Step* steps_of(const SumLeaves& call, i64 tree) { return reinterpret_cast<Step*>(call.steps) + call.forest.start(tree) + tree; }

// A block writes one tree's steps.
KERNEL(128) write_steps(const SumLeaves call) {
  const int nodes = call.forest.from(blockIdx.x).nodes;
  const Route* routes = call.forest.from(blockIdx.x).routes;
  const float* values = call.values + call.forest.start(blockIdx.x);
  Step* steps = steps_of(call, blockIdx.x);
  DYNAMIC_SHARED(u32, depths);
  __shared__ Outline outline;
  if (threadIdx.x == 0) outline = {1, 0};
  __syncthreads();
  for (int node = threadIdx.x; node < nodes; node += blockDim.x) {
    const Route route = routes[node];
    const float threshold = bits_as<float>(route.threshold);
    const u32 missing_left = route.flags & 1, key = ordered_bits(threshold < infinity() ? threshold + 0.f : infinity());
    const Step split = {key + missing_left, missing_left | u32(route.left + 1) << 1 | u32((route.feature + 1) * call.block_rows) << 16};
    steps[node] = route.left > 0 ? split : Step{bits_as<u32>(values[node]), u32(node) << 1}, depths[node] = !node;
    if (route.left > 0) atomicMax(&outline.nodes, u32(route.left + 2));
  }
  // Depths are counted from 1 here, and each turn finds one.
  for (u32 depth = 1, goes_on = true; __syncthreads_count(goes_on); depth++) {
    goes_on = false;
    for (u32 node = threadIdx.x; node < outline.nodes; node += blockDim.x)
      if (const int left = routes[node].left; left > 0 && atomicMax(depths + node, 0u) >= depth)
        atomicMax(depths + left, depth + 1), atomicMax(depths + left + 1, depth + 1), atomicMax(&outline.depth, depth), goes_on = true;
  }
  if (threadIdx.x == 0) steps[nodes] = bits_as<Step>(outline);
}

// Rows are read as they lie. Each feature's keys are written shuffled within a warp, which spreads the writes over the
// banks, and then put in order.
INLINE void stage_rows(const float* table, u32 rows, u32 features, u32* keys) {
  constexpr int kLoads = 8;  // how many loads a thread has under way
  const auto shuffled = [](u32 row, u32 feature) { return feature * blockDim.x + (row ^ feature % 32); };
  for (u32 first = threadIdx.x; first < rows * features; first += kLoads * blockDim.x) {
    float x[kLoads];
#pragma unroll
    for (int k = 0; k < kLoads; k++) x[k] = table[lesser(first + k * blockDim.x, rows * features - 1)];
#pragma unroll
    for (int k = 0; k < kLoads; k++)
      if (const u32 i = first + k * blockDim.x; i < rows * features)
        keys[shuffled(i / features, i % features)] = x[k] != x[k] ? kNoValue : ordered_bits(canonical(x[k]));
  }
  __syncthreads();
  for (u32 feature = 0; feature < features; feature++) {
    const u32 key = keys[shuffled(threadIdx.x, feature)];
    __syncwarp();
    keys[feature * blockDim.x + threadIdx.x] = key;
  }
}

// Every fourth warp helps to bring in the same tree. Its first steps wait in registers while the trees before are walked.
struct NextTree {
  static constexpr int kEarly = 4;
  const Step* steps;
  Outline outline;
  Step early[kEarly];

  INLINE static u32 node(u32 nth) { return nth * (blockDim.x / kAbreast) + warp_id() / kAbreast * 32 + lane_id(); }

  INLINE void fetch(const SumLeaves& call, i64 tree) {
    const u32 nodes = call.forest.from(tree).nodes;
    steps = steps_of(call, tree), outline = bits_as<Outline>(steps[nodes]);
#pragma unroll
    for (int k = 0; k < kEarly; k++) early[k] = steps[lesser(node(k), nodes)];
  }

  INLINE void stage(Step* staged) const {
#pragma unroll
    for (int k = 0; k < kEarly; k++)
      if (node(k) < outline.nodes) staged[node(k)] = early[k];
    for (u32 k = kEarly; node(k) < outline.nodes; k++) staged[node(k)] = steps[node(k)];
  }
};

KERNEL(512, BLOCKS(3, 2)) staged_sums(const SumLeaves call) {
  DYNAMIC_SHARED(u64, shared);
  __shared__ u32 depths[kAbreast];
  const u32 features = call.matrix.features(), nodes = call.forest.nodes, which = warp_id() % kAbreast;
  Step* steps = reinterpret_cast<Step*>(shared);  // [kAbreast, nodes]
  u32* keys = reinterpret_cast<u32*>(steps + kAbreast * nodes);  // [1 + features, threads], so that a thread keeps to one bank
  const i64 first_row = i64(blockIdx.x) * blockDim.x, row = first_row + threadIdx.x;
  const u32 rows = greater<i64>(lesser<i64>(call.matrix.rows() - first_row, blockDim.x), 0);
  keys[threadIdx.x] = kNoValue;
  stage_rows(static_cast<const float*>(call.matrix.data) + first_row * features, rows, features, keys + blockDim.x);
  const u32* own = keys + threadIdx.x;
  for (i64 lane = blockIdx.y; lane < call.models * call.outputs; lane += gridDim.y) {
    const i64 model = lane / call.outputs, output = lane % call.outputs;
    const int trees = rows ? call.trees_used(model) : 0;
    float sum = 0;
    NextTree next;
    if (trees) next.fetch(call, call.tree(model, output, lesser<int>(which, trees - 1)));
    for (int first = 0; first < trees; first += kAbreast) {
      __syncthreads();
      next.stage(steps + which * nodes);
      if (threadIdx.x == 32 * which) depths[which] = next.outline.depth;
      __syncthreads();
      next.fetch(call, call.tree(model, output, lesser<int>(first + kAbreast + which, trees - 1)));
      u32 at[kAbreast] = {};
#pragma unroll 1
      for (u32 depth = greater(greater(depths[0], depths[1]), greater(depths[2], depths[3])); depth; depth--)
#pragma unroll
        for (int k = 0; k < kAbreast; k++) {
          const Step step = steps[k * nodes + at[k]];
          at[k] = (step.rest >> 1 & 0x7fff) - (own[step.rest >> 16] + (step.rest & 1) < step.key);
        }
#pragma unroll
      for (int k = 0; k < kAbreast; k++)
        if (first + k < trees) sum += bits_as<float>(steps[k * nodes + at[k]].key);
    }
    if (row < call.rows) call.sums[lane * call.rows + row] = threadIdx.x < rows ? sum : 0;
  }
}
