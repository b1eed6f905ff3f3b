// Steps that a warp or a block takes together. Blocks are one-dimensional and hold whole warps.
#pragma once
#include "../common.h"

#ifdef __CUDACC__
#define KERNEL(most_threads) extern "C" __global__ void __launch_bounds__(most_threads)
#define DYNAMIC_SHARED(Type, name) extern __shared__ Type name[]
#endif

constexpr u32 kWholeWarp = ~0u;

INLINE int lane_id() { return threadIdx.x % 32; }
INLINE int warp_id() { return threadIdx.x / 32; }

template <class T>
INLINE T warp_sum(T value) {
  for (int step = 16; step; step /= 2) value += __shfl_xor_sync(kWholeWarp, value, step);
  return value;
}

INLINE u64 warp_max(u64 value) {
#if __CUDA_ARCH__ >= 800
  const u32 high = __reduce_max_sync(kWholeWarp, u32(value >> 32));
  return u64(high) << 32 | __reduce_max_sync(kWholeWarp, value >> 32 == high ? u32(value) : 0u);
#else
  for (int step = 16; step; step /= 2) value = greater(value, __shfl_xor_sync(kWholeWarp, value, step));
  return value;
#endif
}

INLINE float warp_highest(float value) {
  u32 bits = ordered_bits(value);
#if __CUDA_ARCH__ >= 800
  bits = __reduce_max_sync(kWholeWarp, bits);
#else
  for (int step = 16; step; step /= 2) bits = greater(bits, __shfl_xor_sync(kWholeWarp, bits, step));
#endif
  return from_ordered_bits(bits);
}

// Includes the lane's own value.
template <class T>
INLINE T warp_running_sum(T value) {
  for (int step = 1; step < 32; step *= 2) {
    const T below = __shfl_up_sync(kWholeWarp, value, step);
    if (lane_id() >= step) value += below;
  }
  return value;
}

// The sum over the threads before this one; `total` gets the sum over all.
template <class T>
INLINE T block_sum_before(T value, T& total) {
  __shared__ T by_warp[32];
  const T running = warp_running_sum(value);
  __syncthreads();
  if (lane_id() == 31) by_warp[warp_id()] = running;
  __syncthreads();
  T before = running - value;
  total = 0;
  for (int warp = 0; warp < blockDim.x / 32; warp++) {
    if (warp < warp_id()) before += by_warp[warp];
    total += by_warp[warp];
  }
  return before;
}

INLINE void atomic_add(i64& target, i64 value) { atomicAdd(reinterpret_cast<u64*>(&target), u64(value)); }

// A block claims room in each list for the items that its warps hold, with one global atomic. Every lane passes its
// warp's count and gets the warp's first place.
template <int kLists>
INLINE void claim(int* const (&lengths)[kLists], int (&counts)[kLists]) {
  __shared__ int places[kLists][32];
  __syncthreads();
  if (lane_id() == 0)
    for (int list = 0; list < kLists; list++) places[list][warp_id()] = counts[list];
  __syncthreads();
  for (int list = 0; list < kLists; list++)
    if (warp_id() == list) {
      const int count = lane_id() < blockDim.x / 32 ? places[list][lane_id()] : 0;
      const int running = warp_running_sum(count);
      const int first = lane_id() == 31 ? atomicAdd(lengths[list], running) : 0;
      places[list][lane_id()] = __shfl_sync(kWholeWarp, first, 31) + running - count;
    }
  __syncthreads();
  for (int list = 0; list < kLists; list++) counts[list] = places[list][warp_id()];
}

INLINE int lanes_below(u32 lanes) { return __popc(lanes & ((1u << lane_id()) - 1)); }
