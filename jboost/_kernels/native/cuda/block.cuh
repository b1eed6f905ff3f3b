// Steps that a warp or a block takes together. Blocks are one-dimensional and hold whole warps.
#pragma once
#include "../common.h"

#ifdef __CUDACC__
#define KERNEL(...) extern "C" __global__ void __launch_bounds__(__VA_ARGS__)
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

#if __CUDA_ARCH__ >= 800
INLINE int warp_sum(int value) { return __reduce_add_sync(kWholeWarp, value); }
#endif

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
  const T in_warp = lane_id() < blockDim.x / 32 ? by_warp[lane_id()] : 0;
  total = warp_sum(in_warp);
  return running - value + warp_sum(lane_id() < warp_id() ? in_warp : 0);
}

struct alignas(16) Words {
  u32 at[4];
};

// For rows of bins. It leaves the cache to what is smaller and read again.
INLINE Words read_once(const Words* words) {
#ifdef __CUDACC__
  return bits_as<Words>(__ldcs(reinterpret_cast<const uint4*>(words)));
#else
  return *words;
#endif
}

INLINE void atomic_add(i64& target, i64 value) { atomicAdd(reinterpret_cast<u64*>(&target), u64(value)); }

INLINE int lanes_below(u32 lanes) { return __popc(lanes & ((1u << lane_id()) - 1)); }
