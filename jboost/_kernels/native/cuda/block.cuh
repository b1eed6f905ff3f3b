// Steps that a warp or a block takes together. Blocks are one-dimensional and hold whole warps.
#pragma once
#include "../team.h"

#ifdef __CUDACC__
// Declares a kernel. It takes the threads of a block, and perhaps how many blocks a processor is to hold at once, which
// caps their registers.
#define KERNEL(...) extern "C" __global__ void __launch_bounds__(__VA_ARGS__)
#define DYNAMIC_SHARED(Type, name) extern __shared__ Type name[]

// Kernels are tuned on Hopper. On other cards, some need more registers than that, or they spill.
#if __CUDA_ARCH__ == 900
#define BLOCKS(on_hopper, elsewhere) on_hopper
#else
#define BLOCKS(on_hopper, elsewhere) elsewhere
#endif
constexpr int kAny = 0;  // leaves the number of blocks to the compiler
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

// Sums a value over the lanes up to and including this one.
template <class T>
INLINE T warp_running_sum(T value) {
  for (int step = 1; step < 32; step *= 2) {
    const T below = __shfl_up_sync(kWholeWarp, value, step);
    if (lane_id() >= step) value += below;
  }
  return value;
}

// Sums a value over the threads before this one. `total` gets the sum over all.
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

// Takes one step of a bitonic sort. Each puts the smaller item first, so that items past the end can stay imaginary.
INLINE void order_pairs(u64* items, int count, u32 run, u32 gap) {
  for (u32 pair = threadIdx.x;; pair += blockDim.x) {
    const u32 low = 2 * pair - (pair & (gap - 1)), high = low ^ (gap == run / 2 ? run - 1 : gap);
    if (low >= count) break;
    if (high >= count) continue;
    if (const u64 a = items[low], b = items[high]; a > b) items[low] = b, items[high] = a;
  }
  __syncthreads();
}

// A CUDA block as a team of threads. ../team.h says what teams are for.
struct Block {
  INLINE int rank() const { return threadIdx.x; }
  INLINE int size() const { return blockDim.x; }
  INLINE void sync() const { __syncthreads(); }

  template <class T>
  INLINE T sum_before(T value, T& total) const { return block_sum_before(value, total); }

  // Sorts with a bitonic network. Its steps over short gaps take place in shared memory, a tile at a time.
  INLINE void sort(u64* items, int count) const {
    constexpr u32 kItems = 4096;
    __shared__ u64 tile[kItems];
    __syncthreads();
    for (u32 run = kItems; run == kItems || run / 2 < count; run *= 2) {
      for (u32 gap = run / 2; gap >= kItems; gap /= 2) order_pairs(items, count, run, gap);
      for (int first = 0; first < count; first += kItems) {
        const int length = lesser<int>(count - first, kItems);
        for (int i = threadIdx.x; i < length; i += blockDim.x) tile[i] = items[first + i];
        __syncthreads();
        for (u32 own = run == kItems ? 2 : run; own <= run && (own == run || own / 2 < length); own *= 2)
          for (u32 gap = lesser(own, kItems) / 2; gap; gap /= 2) order_pairs(tile, length, own, gap);
        for (int i = threadIdx.x; i < length; i += blockDim.x) items[first + i] = tile[i];
      }
      __syncthreads();
    }
  }

  // Keeps the `count` drawn columns with the smallest draws. Draws never tie, so these are all that lie below a limit,
  // which is found bit by bit.
  INLINE void keep_smallest_draws(u8* drawn, int features, u32 seed, int count) const {
    u32 limit = 0;
    for (u32 bit = 1u << 31; bit; bit /= 2) {
      int own = 0;
      for (int f = threadIdx.x; f < features; f += blockDim.x) own += drawn[f] && draw(seed, f) < (limit | bit);
      const int below = team_sum(*this, own);
      if (below <= count) limit |= bit;
      if (below == count) break;
    }
    for (int f = threadIdx.x; f < features; f += blockDim.x) drawn[f] &= draw(seed, f) < limit;
  }
};

struct alignas(16) Words {
  u32 at[4];
};

// Reads a row of bins past the cache, which leaves the cache to what is smaller and is read again.
INLINE Words read_once(const Words* words) {
#ifdef __CUDACC__
  return bits_as<Words>(__ldcs(reinterpret_cast<const uint4*>(words)));
#else
  return *words;
#endif
}

// Tells the compiler that a pointer which has been through shared memory points to global memory. Otherwise each atomic
// would wait to learn which memory it is in.
template <class T>
INLINE T* in_global_memory(T* address) {
#ifdef __CUDACC__
  __builtin_assume(__isGlobal(address));
#endif
  return address;
}

// Keeps the compiler from adding up an address again at each use.
template <class T>
INLINE T* worked_out(T* address) {
#ifdef __CUDACC__
  asm("" : "+l"(address));
#endif
  return address;
}

INLINE void atomic_add(i64& target, i64 value) { atomicAdd(reinterpret_cast<u64*>(&target), u64(value)); }

INLINE int lanes_below(u32 lanes) { return __popc(lanes & ((1u << lane_id()) - 1)); }
