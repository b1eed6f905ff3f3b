// Chooses the powers of two that turn gradients into integers.
#include "../fixed_point.h"
#include "chunks.cuh"

static_assert(kThreads == kExponents);

// Counts backwards, as the cache still holds the last gradients, and so leaves the first there for `round_pairs`.
// Grid: row blocks x trees.
KERNEL(kThreads) count_exponents(const CountExponents call) {
  __shared__ int counts[2 * kExponents];
  const i64 tree = blockIdx.y, rows = call.size[0];
  counts[threadIdx.x] = counts[kExponents + threadIdx.x] = 0;
  __syncthreads();
  for (i64 chunk = ceil_div(rows, kChunk) - 1 - blockIdx.x; chunk >= 0; chunk -= gridDim.x) {
    const i64 first = chunk * kChunk + place_in_chunk();
    float grad[kEach], hess[kEach];
#pragma unroll
    for (int k = 0; k < kEach; k++) {
      const i64 at = tree * call.rows + lesser(first + 32 * k, rows - 1);
      grad[k] = call.grad[at], hess[k] = call.hess[at];
    }
#pragma unroll
    for (int k = 0; k < kEach; k++)
      if (first + 32 * k < rows)
        atomicAdd(counts + exponent_field(grad[k]), 1), atomicAdd(counts + kExponents + exponent_field(hess[k]), 1);
  }
  __syncthreads();
  for (int i = threadIdx.x; i < 2 * kExponents; i += kThreads)
    if (counts[i]) atomicAdd(call.counts + tree * 2 * kExponents + i, counts[i]);
}

// A block chooses one tree's scales.
KERNEL(kThreads) choose_scales(const ChooseScales call) { call.run(Block(), blockIdx.x); }
