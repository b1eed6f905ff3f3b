// A block sums some rows of one tile in shared memory, then adds that to the pool. A few rows add straight to the pool.
// The file that includes this first defines kWindow: for how many bins of a feature shared memory has room.
#pragma once
#include "../histogram.h"
#include "row_list.cuh"

constexpr int kCounters = kWindow * 2 * kTile;
constexpr int kRowsWorthAFlush = 160;

// Where the features of the block's tile lie in a histogram. One that is not needed has no cells.
struct Column {
  int begin, size;
};

INLINE Column& column(int feature) {
  __shared__ Column columns[kTile];
  return columns[feature];
}

// That tile of one slot in the pool.
struct Target {
  Sums* cells;
  bool* wanted;  // if not null, the cells hold junk, and `add` only sets this

  INLINE bool needs(int feature) const { return column(feature).size; }
  INLINE i64* part_of(int feature, int bin, int part) const { return &cells[column(feature).begin + bin].grad + part; }
  INLINE void add(int feature, int bin, int part, i64 value) const {
    if (!needs(feature)) return;
    if (wanted) *wanted = true;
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

INLINE void carry(u32 place, int added, Target target) {
  const int feature = place % kTile, part = place / kTile % 2, bin = place / (2 * kTile);
  target.add(feature, bin, part, added < 0 ? -(1LL << 32) : 1LL << 32);
}

template <int kCells>
INLINE void add_to_counters(u32* counters, const u32 (&bytes)[kCells], int grad, int hess, const Target& target) {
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

// 256 times byte j of `high` plus byte j of `low`, whose top bit must be clear.
INLINE u32 join_bytes(u32 high, u32 low, int j) {
#ifdef __CUDACC__
  u32 joined;  // a selector of 8 or more repeats a byte's top bit
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(joined) : "r"(low), "r"(high), "r"(0x8840 + 0x11 * j));
  return joined;
#else
  return (high >> 8 * j & 255) << 8 | (low >> 8 * j & 255);
#endif
}

// Some rows of one job.
template <class Bin>
struct Segment {
  const Bin* tile;
  const Pair* pairs;
  RowList rows;
  int length;
};

// A thread takes a row. At step j lane l adds feature j ^ l, so a warp's 32 atomics fall in 32 banks. The upper half of
// the warp has read the halves of its rows in the other order.
INLINE void add_row(Words first, Words second, int grad, int hess, u32* counters, const Target& target) {
  const u32 lane = lane_id();
  u32 words[8] = {first.at[0], first.at[1], first.at[2], first.at[3], second.at[0], second.at[1], second.at[2], second.at[3]};
#pragma unroll
  for (int step = 1; step < 4; step *= 2)
#pragma unroll
    for (int k = 0; k < 8; k++)
      if (!(k & step)) {
        const u32 a = words[k], b = words[k + step];
        words[k] = lane & 4 * step ? b : a, words[k + step] = lane & 4 * step ? a : b;
      }
#pragma unroll
  for (int k = 0; k < 8; k++) {
    const u32 bins = __byte_perm(words[k], 0, 0x3210 ^ 0x1111 * (lane & 3));
    const u32 banks = 0x04040404u * lane ^ (0x0c080400u + 0x10101010u * k);
    const u32 bytes[4] = {join_bytes(bins, banks, 0), join_bytes(bins, banks, 1), join_bytes(bins, banks, 2),
                          join_bytes(bins, banks, 3)};
    add_to_counters(counters, bytes, grad, hess, target);
  }
}

INLINE void add_byte_rows(Segment<u8> segment, u32* counters, const Target& target) {
  const u32 last = segment.length - 1;
  int next = segment.rows[lesser(threadIdx.x, last)];
  for (u32 i = threadIdx.x; i <= last; i += blockDim.x) {
    const Words* halves = reinterpret_cast<const Words*>(segment.tile + i64(next) * kTile);
    const Words first = read_once(halves + lane_id() / 16), second = read_once(halves + 1 - lane_id() / 16);
    const Pair pair = segment.pairs[next];
    next = segment.rows[lesser(i + blockDim.x, last)];
    if (fits_counters(pair)) add_row(first, second, int(pair.grad), int(pair.hess), counters, target);
    else
      for (int k = 0; k < 2 * kTile; k++)
        target.add(k / 2, segment.tile[i64(segment.rows[i]) * kTile + k / 2], k % 2, k % 2 ? pair.hess : pair.grad);
  }
}

// Bins that outnumber the window pass through the counters a window at a time. A warp takes a row, a feature to a lane.
template <class Bin>
INLINE void add_window(Segment<Bin> segment, int first_bin, u32* counters, const Target& window) {
#pragma unroll 4
  for (int i = warp_id(); i < segment.length; i += blockDim.x / 32) {
    const u32 bin = segment.tile[i64(segment.rows[i]) * kTile + lane_id()] - first_bin;
    const Pair pair = segment.pairs[segment.rows[i]];
    if (bin >= kWindow || !window.needs(lane_id())) continue;
    if (fits_counters(pair)) add_to_counters<1>(counters, {bin * 256 + 4 * lane_id()}, int(pair.grad), int(pair.hess), window);
    else
      for (int part = 0; part < 2; part++) window.add(lane_id(), bin, part, part ? pair.hess : pair.grad);
  }
}

// Two warps take a row, and two lanes a cell.
template <class Bin>
INLINE void add_straight(Segment<Bin> segment, const Target& target) {
  constexpr int kAtOnce = 5;
  const int feature = threadIdx.x / 2 % kTile, part = threadIdx.x % 2, stride = blockDim.x / (2 * kTile);
  if (!target.needs(feature)) return;
  i64* cells = target.part_of(feature, 0, part);
  for (int first = threadIdx.x / (2 * kTile); first < segment.length; first += kAtOnce * stride) {
    int bins[kAtOnce];
    float values[kAtOnce];
#pragma unroll
    for (int k = 0; k < kAtOnce; k++) {
      const i64 row = segment.rows[lesser(first + k * stride, segment.length - 1)];
      bins[k] = segment.tile[row * kTile + feature], values[k] = (&segment.pairs[row].grad)[part];
    }
#pragma unroll
    for (int k = 0; k < kAtOnce; k++)
      if (first + k * stride < segment.length) atomic_add(cells[2 * bins[k]], i64(values[k]));
  }
}

// Adds the counters to the pool and empties them. Four lanes fill one 32-byte sector: two bins of a feature.
INLINE void flush(u32* counters, const Target& target) {
  const int feature = threadIdx.x / 4 % kTile, part = threadIdx.x % 2;
  const bool real = target.needs(feature);
  i64* cells = target.part_of(feature, 0, part);
  __syncthreads();
#pragma unroll 8
  for (int bin = threadIdx.x / (4 * kTile) * 2 + threadIdx.x / 2 % 2; real && bin < kWindow; bin += blockDim.x / (2 * kTile)) {
    u32& counter = counters[(2 * bin + part) * kTile + feature];
    if (const i64 value = number_in(counter, part)) counter = empty_counter(part), atomic_add(cells[2 * bin], value);
  }
  __syncthreads();
}

// The same for cells that hold junk and that no other block touches. Two lanes fill a sector.
INLINE void store(u32* counters, const Target& target) {
  const int feature = threadIdx.x / 2 % kTile, bins = column(feature).size;
  Sums* cells = target.cells + column(feature).begin;
#pragma unroll 8
  for (int bin = threadIdx.x / (2 * kTile) * 2 + threadIdx.x % 2; bin < bins; bin += blockDim.x / kTile) {
    u32 &grad = counters[2 * bin * kTile + feature], &hess = (&grad)[kTile];
    cells[bin] = {number_in(grad, 0), number_in(hess, 1)};
    grad = empty_counter(0), hess = empty_counter(1);
  }
}

template <class Bin>
INLINE void sum_segment(Segment<Bin> segment, bool whole, Target target, u32* counters, bool& counters_empty) {
  __shared__ bool pool_wanted;
  constexpr bool kOneWindow = sizeof(Bin) == 1 && kWindow == 256;
  // A whole job is stored without zeroing and atomics, unless a counter wraps. Then it is summed once more.
  for (bool storing = whole && kOneWindow;; storing = counters_empty = false) {
    if (whole && !storing) {
      for (int feature = warp_id(); feature < kTile; feature += blockDim.x / 32)
        for (int bin = lane_id(); bin < column(feature).size; bin += 32) target.cells[column(feature).begin + bin] = {0, 0};
      __syncthreads();
    }
    if (!storing && segment.length < kRowsWorthAFlush) return add_straight(segment, target);
    if (!counters_empty)
      for (int i = threadIdx.x; i < kCounters; i += blockDim.x) counters[i] = empty_counter(i / kTile % 2);
    if (threadIdx.x == 0) pool_wanted = false;
    counters_empty = true;
    __syncthreads();
    if constexpr (kOneWindow) {
      target.wanted = storing ? &pool_wanted : nullptr;
      add_byte_rows(segment, counters, target);
      if (!storing) return flush(counters, target);
      __syncthreads();
      const bool again = pool_wanted;
      if (!again) store(counters, target);
      __syncthreads();
      if (!again) return;
    } else {
      const int bins = warp_max(column(lane_id()).size);
      for (int first_bin = 0; first_bin < bins; first_bin += kWindow, target.cells += kWindow) {
        add_window(segment, first_bin, counters, target);
        flush(counters, target);
      }
      return;
    }
  }
}
