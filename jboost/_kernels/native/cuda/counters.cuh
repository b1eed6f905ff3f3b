// A block sums some rows of one tile in shared memory, then adds that to the pool. A few rows add straight to the pool.
// The file that includes this first defines kWindow: for how many bins of a feature shared memory has room.
#pragma once
#include "../histogram.h"
#include "segment.cuh"

constexpr int kCounters = kWindow * 2 * kTile;
constexpr int kRowsWorthAFlush = 160;

// The cells of one feature of the block's tile in a histogram. A feature that is not needed has no cells.
struct alignas(8) Column {
  int begin, size;
};

INLINE Column& column(int feature) {
  __shared__ Column columns[kTile];
  return columns[feature];
}

// The block's tile in one slot of the pool.
struct Target {
  Sums* cells;
  int holds_junk, is_wanted;  // while it holds junk, `add` only sets `is_wanted`

  INLINE bool needs(int feature) const { return column(feature).size; }
  INLINE i64* part_of(int feature, int bin, int part) const { return &in_global_memory(cells)[column(feature).begin + bin].grad + part; }
  INLINE void add(int feature, int bin, int part, i64 value) {
    if (!needs(feature)) return;
    if (holds_junk) is_wanted = true;
    else atomic_add(*part_of(feature, bin, part), value);
  }
};

// Counters have 32 bits and lie as [bin][gradient or Hessian][feature], so a feature keeps to one bank. The thread
// whose addition wraps a counter adds the difference to the pool.
INLINE u32 empty_counter(int part) { return part ? 0 : 1u << 31; }  // Hessians only rise
INLINE i64 number_in(u32 counter, int part) { return i64(counter) - empty_counter(part); }
INLINE bool fits_counters(Pair pair) { return fabsf(pair.grad) < 0x1p31f && pair.hess < 0x1p31f && pair.hess >= 0; }

// Adding `value` to `old` wraps if lifted(old, value) > room_for(value). So one maximum tests many additions.
INLINE u32 lifted(u32 old, int value) { return old + lesser(value, 0); }
INLINE u32 room_for(int value) { return ~u32(value < 0 ? -value : value); }

INLINE void carry(u32 place, int added, Target& target) {
  const int feature = place % kTile, part = place / kTile % 2, bin = place / (2 * kTile);
  target.add(feature, bin, part, added < 0 ? -(1LL << 32) : 1LL << 32);
}

template <int kCells>
INLINE void add_to_counters(u32* counters, const u32 (&bytes)[kCells], int grad, int hess, Target& target) {
  u32 old[kCells][2], max_grad = 0, max_hess = 0;
#pragma unroll
  for (int j = 0; j < kCells; j++) {
    u32* counter = reinterpret_cast<u32*>(reinterpret_cast<char*>(counters) + bytes[j]);
    old[j][0] = atomicAdd(counter, u32(grad)), old[j][1] = atomicAdd(counter + kTile, u32(hess));
    max_grad = greater(max_grad, lifted(old[j][0], grad)), max_hess = greater(max_hess, old[j][1]);
  }
  if (max_grad <= room_for(grad) && max_hess <= ~u32(hess)) return;
#pragma unroll
  for (int j = 0; j < kCells; j++) {
    if (lifted(old[j][0], grad) > room_for(grad)) carry(bytes[j] / 4, grad, target);
    if (old[j][1] > ~u32(hess)) carry(bytes[j] / 4 + kTile, hess, target);
  }
}

// Returns 256 times byte j of `high` plus byte j of `low`, whose top bit must be clear.
INLINE u32 join_bytes(u32 high, u32 low, int j) {
#ifdef __CUDACC__
  u32 joined;  // a selector of 8 or more repeats a byte's top bit
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(joined) : "r"(low), "r"(high), "r"(0x8840 + 0x11 * j));
  return joined;
#else
  return (high >> 8 * j & 255) << 8 | (low >> 8 * j & 255);
#endif
}

// Moves item i to i ^ flips, without indexing registers.
template <class T>
INLINE void exchange(T (&items)[4], u32 flips) {
#pragma unroll
  for (int step = 1; step < 4; step *= 2)
#pragma unroll
    for (int k = 0; k < 4; k++)
      if (!(k & step)) {
        const T a = items[k], b = items[k + step];
        items[k] = flips & step ? b : a, items[k + step] = flips & step ? a : b;
      }
}

// Two lanes take a row, and half its features each. At step j, those of a warp's row r add their feature j ^ r, so that
// the 32 atomics fall in 32 banks.
INLINE void add_half_row(Words half, int grad, int hess, u32* counters, Target& target) {
  const u32 first_feature = lane_id() % 2 * 16 + lane_id() / 2;
  exchange(half.at, first_feature / 4);
#pragma unroll
  for (int k = 0; k < 4; k++) {
    const u32 bins = __byte_perm(half.at[k], 0, 0x3210 ^ 0x1111 * (first_feature & 3));
    const u32 banks = 0x04040404u * first_feature ^ (0x0c080400u + 0x10101010u * k);
    const u32 bytes[4] = {join_bytes(bins, banks, 0), join_bytes(bins, banks, 1), join_bytes(bins, banks, 2),
                          join_bytes(bins, banks, 3)};
    add_to_counters(counters, bytes, grad, hess, target);
  }
}

// Adds rows of bytes to the counters. A thread reads its rows' bins some turns ahead, and their numbers as many turns
// before that.
INLINE void add_byte_rows(Segment<u8> segment, u32* counters, Target& target) {
  constexpr int kAhead = 2;
  const u32 half = threadIdx.x % 2, stride = blockDim.x / 2;
  u32 place = segment.begin + threadIdx.x / 2;
  int later[kAhead] = {}, rows[kAhead];
  Words bins[kAhead];
  Pair pairs[kAhead];
  const auto fetch = [&](int k) {
    const u32 row = greater(rows[k] = later[k], 0);
    bins[k] = read_once(reinterpret_cast<const Words*>(segment.tile + u64(row) * kTile) + half), pairs[k] = segment.pairs[row];
    later[k] = segment.row(place), place += stride;
  };
#pragma unroll
  for (int k = 0; k < kAhead; k++) later[k] = segment.row(place), place += stride;
#pragma unroll
  for (int k = 0; k < kAhead; k++) fetch(k);
  for (;;)
#pragma unroll
    for (int k = 0; k < kAhead; k++) {
      const int row = rows[k];
      if (row < 0) return;
      if (const Pair pair = pairs[k]; fits_counters(pair)) add_half_row(bins[k], int(pair.grad), int(pair.hess), counters, target);
      else
#pragma unroll 1
        for (int i = half * kTile; i < (half + 1) * kTile; i++)
          target.add(i / 2, segment.tile[i64(row) * kTile + i / 2], i % 2, i % 2 ? pair.hess : pair.grad);
      fetch(k);
    }
}

// Adds rows to the counters where each lane has a window of one feature's bins. A warp takes a run of rows, one by one.
template <class Bin>
INLINE void add_to_windows(Segment<Bin> segment, int feature, int first_bin, u32* counters, Target& target) {
  constexpr int kAtOnce = 4;
  const u32 size = column(lane_id()).size;
  const Bin* own_bins = segment.tile + feature;
  for (u32 first = segment.begin + warp_id() * kRun; first < segment.end; first += blockDim.x / 32 * kRun) {
    const int own_row = segment.row(first + lane_id());
#pragma unroll 1
    for (int done = 0; done < kRun; done += kAtOnce) {
      u32 bins[kAtOnce];
      Pair pairs[kAtOnce];
#pragma unroll
      for (int k = 0; k < kAtOnce; k++) {
        const int row = __shfl_sync(kWholeWarp, own_row, done + k);
        const u32 at = greater(row, 0), bin = own_bins[u64(at) * kTile] - first_bin;
        bins[k] = row < 0 ? size : bin, pairs[k] = segment.pairs[at];
      }
#pragma unroll
      for (int k = 0; k < kAtOnce; k++) {
        if (bins[k] >= size) continue;
        if (const Pair pair = pairs[k]; fits_counters(pair))
          add_to_counters<1>(counters, {bins[k] * 256 + 4 * lane_id()}, int(pair.grad), int(pair.hess), target);
        else
          for (int part = 0; part < 2; part++) target.add(lane_id(), bins[k], part, part ? pair.hess : pair.grad);
      }
    }
  }
}

// Adds a few rows straight to the pool. Two warps take a row, and two lanes a cell.
template <class Bin>
INLINE void add_straight(Segment<Bin> segment, const Target& target) {
  constexpr int kAtOnce = 5;
  const int feature = threadIdx.x / 2 % kTile, part = threadIdx.x % 2, stride = blockDim.x / (2 * kTile);
  if (!target.needs(feature)) return;
  i64* cells = target.part_of(feature, 0, part);
  for (u32 first = segment.begin + threadIdx.x / (2 * kTile); first < segment.end; first += kAtOnce * stride) {
    int bins[kAtOnce];
    float values[kAtOnce];
#pragma unroll
    for (int k = 0; k < kAtOnce; k++) {
      const i64 own = segment.row(first + k * stride), row = greater(own, 0LL);
      bins[k] = segment.tile[row * kTile + feature], values[k] = (&segment.pairs[row].grad)[part] * (own >= 0);
    }
#pragma unroll
    for (int k = 0; k < kAtOnce; k++)
      if (values[k]) atomic_add(cells[2 * bins[k]], i64(values[k]));
  }
}

INLINE void empty_counters(u32* counters) {
  for (int i = 4 * threadIdx.x; i < kCounters; i += 4 * blockDim.x) {
    const u32 empty = empty_counter(i / kTile % 2);
    reinterpret_cast<Words&>(counters[i]) = {empty, empty, empty, empty};
  }
}

// Calls visit(its place in the pool, its number) for each counter that is needed. A warp's places lie side by side.
// A thread reads one part of one bin for 16 features, in an order that differs from its neighbours' to spread the banks.
template <class Visit>
INLINE void for_counters(const u32* counters, const Target& target, Visit visit) {
  Sums* cells = in_global_memory(target.cells);
  int i = threadIdx.x;
#ifdef __CUDACC__
  asm volatile("" : "+r"(i));  // or what follows from it would be worked out early, and take the rows' registers
#endif
  for (; i < 4 * kWindow; i += blockDim.x) {
    const int line = i % (2 * kWindow), first_feature = i / (2 * kWindow) * 16;
    Words quads[4];
#pragma unroll
    for (int k = 0; k < 4; k++) quads[k] = reinterpret_cast<const Words*>(counters + line * kTile + first_feature)[k ^ line % 4];
    exchange(quads, line);
#pragma unroll
    for (int f = 0; f < 16; f++)
      if (const Column own = column(first_feature + f); line / 2 < own.size)
        visit((&cells[own.begin].grad)[line], number_in(quads[f / 4].at[f % 4], line % 2));
  }
}

INLINE void flush(const u32* counters, const Target& target) {
  for_counters(counters, target, [](i64& sum, i64 number) { if (number) atomic_add(sum, number); });
}

// Sums a block's rows where a feature may have more bins than a window holds. The needed features are cut into windows,
// and each pass gives 32 of those a lane. So a few wide features take the lanes that the tile has to spare.
template <class Bin>
INLINE void sum_by_windows(Segment<Bin> segment, Target& target, u32* counters) {
  const Column own = column(lane_id());
  const int windows = (own.size + kWindow - 1) / kWindow, end = warp_running_sum(windows);
  for (int first = 0, total = __shfl_sync(kWholeWarp, end, 31); first < total; first += kTile) {
    const int window = first + lane_id();
    int feature = 0;
    for (int step = kTile / 2; step; step /= 2) feature += __shfl_sync(kWholeWarp, end, feature + step - 1) <= window ? step : 0;
    const int first_bin = (window - __shfl_sync(kWholeWarp, end - windows, feature)) * kWindow;
    const int begin = __shfl_sync(kWholeWarp, own.begin, feature), size = __shfl_sync(kWholeWarp, own.size, feature);
    __syncthreads();
    if (warp_id() == 0) column(lane_id()) = window < total ? Column{begin + first_bin, lesser(size - first_bin, kWindow)} : Column{0, 0};
    empty_counters(counters), __syncthreads();
    add_to_windows(segment, feature, first_bin, counters, target), __syncthreads();
    flush(counters, target);
  }
  __syncthreads();
  if (warp_id() == 0) column(lane_id()) = own;
}

// Sums a block's rows of one job. The target lies in shared memory, since the rows need all registers.
template <class Bin>
INLINE void sum_segment(Segment<Bin> segment, bool whole, Target& target, u32* counters) {
  constexpr bool kOneWindow = sizeof(Bin) == 1 && kWindow == 256;
  // A whole job is stored without zeroing and atomics, unless a counter wraps. Then it is summed once more.
  for (bool storing = whole && kOneWindow;; storing = false) {
    if (whole && !storing) {
      for (int feature = warp_id(); feature < kTile; feature += blockDim.x / 32)
        for (int bin = lane_id(); bin < column(feature).size; bin += 32) in_global_memory(target.cells)[column(feature).begin + bin] = {0, 0};
      __syncthreads();
    }
    if (!storing && lesser<u32>(segment.end - segment.begin, segment.count) < kRowsWorthAFlush) return add_straight(segment, target);
    if constexpr (kOneWindow) {
      empty_counters(counters);
      if (threadIdx.x == 0) target.holds_junk = storing, target.is_wanted = false;
      __syncthreads();
      add_byte_rows(segment, counters, target);
      __syncthreads();
      if (!storing) return flush(counters, target);
      if (!target.is_wanted) return for_counters(counters, target, [](i64& sum, i64 number) { sum = number; });
    } else return sum_by_windows(segment, target, counters);
  }
}
