// A block sums some rows of one tile in shared memory, then adds that to the pool.
//
// Shared counters have 32 bits and lie as [gradient or Hessian][bin][feature], so a feature keeps to one bank. They may
// wrap: the thread that wraps one adds the lost 2^32 to the pool, which keeps the sums exact.
#include "../growing.h"
#include "block.cuh"

constexpr int kWindow = 256, kPlane = kWindow * kTile;
constexpr int kSmallestShare = 512;  // rows that pay for a block's flush

// Zeroes the jobs' slots, and counts the rows before each job. Grid: cell blocks x batch x models.
KERNEL(256) prepare_histograms(const Histogram call) {
  const i64 job = blockIdx.z * call.batch + blockIdx.y;
  if (job == 0 && blockIdx.x == 0) {
    const i64 jobs = call.models * call.batch, each = ceil_div(jobs, blockDim.x);
    const i64 begin = lesser(threadIdx.x * each, jobs), end = lesser(begin + each, jobs);
    i64 rows = 0, total;
    for (i64 j = begin; j < end; j++) rows += call.rows_in(j);
    rows = block_sum_before(rows, total);
    for (i64 j = begin; j < end; j++) call.rows_before[j] = rows, rows += call.rows_in(j);
    if (threadIdx.x == 0) call.rows_before[jobs] = total;
  }
  if (call.jobs[job].node < 0) return;
  Sums* cells = call.pool.slot(blockIdx.z, call.jobs[job].slot);
  const int size = call.offsets[call.features];
  for (i64 i = blockIdx.x * blockDim.x + threadIdx.x; i < size; i += gridDim.x * blockDim.x) cells[i] = {0, 0};
}

// One tile of one slot in the pool.
struct Target {
  Sums* cells;
  const int* offsets;
  int width;

  INLINE void add(int feature, int bin, Sums sums) const {
    if (feature >= width) return;
    Sums& cell = cells[offsets[feature] + bin];
    if (sums.grad) atomic_add(cell.grad, sums.grad);
    if (sums.hess) atomic_add(cell.hess, sums.hess);
  }
};

// Negative if old + value wrapped.
INLINE int wrapped(int old, int value) {
  const int sum = int(u32(old) + u32(value));
  return (old ^ sum) & (value ^ sum);
}

INLINE i64 lost(int old, int value) { return wrapped(old, value) >= 0 ? 0 : value < 0 ? -(1LL << 32) : 1LL << 32; }

INLINE bool fits_counters(Pair pair) { return fabsf(pair.grad) < 0x1p30f && fabsf(pair.hess) < 0x1p30f; }

struct alignas(16) Words {
  u32 at[4];
};

// A thread takes a row. At step j lane l adds feature j ^ l, so a warp's 32 atomics fall in 32 banks.
INLINE void add_byte_row(Words low, Words high, int grad, int hess, int* counters, const Target& target) {
  const int lane = lane_id();
  u32 words[8] = {low.at[0], low.at[1], low.at[2], low.at[3], high.at[0], high.at[1], high.at[2], high.at[3]};
#pragma unroll
  for (int step = 1; step < 8; step *= 2)
#pragma unroll
    for (int k = 0; k < 8; k++)
      if (!(k & step)) {
        const bool swap = lane & 4 * step;
        const u32 a = words[k], b = words[k + step];
        words[k] = swap ? b : a, words[k + step] = swap ? a : b;
      }
#pragma unroll
  for (int k = 0; k < 8; k++) {
    const u32 word = __byte_perm(words[k], 0, 0x3210 ^ 0x1111 * (lane & 3));
    int old_grad[4], old_hess[4], any_wrapped = 0;
#pragma unroll
    for (int j = 0; j < 4; j++) {
      int* counter = counters + (word >> 8 * j & 255) * kTile + ((4 * k + j) ^ lane);
      old_grad[j] = atomicAdd(counter, grad), old_hess[j] = atomicAdd(counter + kPlane, hess);
    }
#pragma unroll
    for (int j = 0; j < 4; j++) any_wrapped |= wrapped(old_grad[j], grad) | wrapped(old_hess[j], hess);
    if (any_wrapped < 0)
#pragma unroll
      for (int j = 0; j < 4; j++)
        target.add((4 * k + j) ^ lane, word >> 8 * j & 255, {lost(old_grad[j], grad), lost(old_hess[j], hess)});
  }
}

INLINE void add_byte_rows(const u8* tile, const Pair* pairs, const int* rows, int length, int* counters, const Target& target) {
  int next = threadIdx.x < length ? rows[threadIdx.x] : 0;
  for (int i = threadIdx.x; i < length; i += blockDim.x) {
    const u8* bins = tile + i64(next) * kTile;
    const Words low = reinterpret_cast<const Words*>(bins)[0], high = reinterpret_cast<const Words*>(bins)[1];
    const Pair pair = pairs[next];
    if (i + blockDim.x < length) next = rows[i + blockDim.x];
    if (fits_counters(pair)) add_byte_row(low, high, int(pair.grad), int(pair.hess), counters, target);
    else
      for (int f = 0; f < target.width; f++) target.add(f, bins[f], widen(pair));
  }
}

// Two-byte bins pass through the counters a window at a time. A warp takes a row, a feature to a lane.
INLINE void add_window(const u16* tile, const Pair* pairs, const int* rows, int length, int first_bin, int* counters,
                       const Target& target) {
#pragma unroll 4
  for (int i = warp_id(); i < length; i += blockDim.x / 32) {
    const int bin = tile[i64(rows[i]) * kTile + lane_id()];
    const Pair pair = pairs[rows[i]];
    if (bin < first_bin || bin >= first_bin + kWindow) continue;
    Sums rest = widen(pair);
    if (fits_counters(pair)) {
      int* counter = counters + (bin - first_bin) * kTile + lane_id();
      const int grad = int(pair.grad), hess = int(pair.hess);
      rest = {lost(atomicAdd(counter, grad), grad), lost(atomicAdd(counter + kPlane, hess), hess)};
    }
    if (!is_empty(rest)) target.add(lane_id(), bin, rest);
  }
}

// Adds the counters to the pool and zeroes them. Four lanes fill one 32-byte sector: two bins of a feature.
INLINE void flush(int* counters, int first_bin, const Target& target) {
  const int feature = threadIdx.x / 4 % kTile, part = threadIdx.x % 2;
  const bool real = feature < target.width;
  i64* cells = &target.cells[target.offsets[real ? feature : 0] + first_bin].grad + part;
  __syncthreads();
#pragma unroll 4
  for (int bin = threadIdx.x / (4 * kTile) * 2 + threadIdx.x / 2 % 2; bin < kWindow; bin += blockDim.x / (2 * kTile)) {
    int& counter = counters[part * kPlane + bin * kTile + feature];
    if (const int value = counter) {
      counter = 0;
      if (real) atomic_add(cells[2 * bin], value);
    }
  }
  __syncthreads();
}

// The blocks of a tile share the rows of all jobs evenly. Grid: tiles x shares, with a multiple of 128 threads.
template <class Bin>
INLINE void sum_share(const Histogram& call) {
  DYNAMIC_SHARED(int, counters);
  const i64 jobs = call.models * call.batch, total = call.rows_before[jobs];
  const i64 share = greater<i64>(ceil_div(total, gridDim.y), kSmallestShare);
  i64 at = blockIdx.y * share;
  const i64 end = lesser(at + share, total);
  if (at >= end) return;
  for (int i = threadIdx.x; i < 2 * kPlane; i += blockDim.x) counters[i] = 0;
  __syncthreads();
  const int first_feature = blockIdx.x * kTile, width = lesser<i64>(kTile, call.features - first_feature);
  const Bin* tile = DenseReader<Bin>{call.bins}.address(0, first_feature);
  for (i64 job = -1; at < end;) {
    job = job >= 0 && call.rows_before[job + 2] > at ? job + 1 : last_at_most<i64>(call.rows_before, jobs, at);
    const i64 model = job / call.batch, stop = lesser(end, call.rows_before[job + 1]);
    const Target target = {call.pool.slot(model, call.jobs[job].slot), call.offsets + first_feature, width};
    const int* rows = call.index.rows_of(model, call.jobs[job].node) + (at - call.rows_before[job]);
    const Pair* pairs = call.pairs + model * call.index.rows;
    if constexpr (sizeof(Bin) == 1) {
      add_byte_rows(tile, pairs, rows, stop - at, counters, target);
      flush(counters, 0, target);
    } else {
      const int bins = warp_max(lane_id() < width ? target.offsets[lane_id() + 1] - target.offsets[lane_id()] : 0);
      for (int first_bin = 0; first_bin < bins; first_bin += kWindow) {
        add_window(tile, pairs, rows, stop - at, first_bin, counters, target);
        flush(counters, first_bin, target);
      }
    }
    at = stop;
  }
}

KERNEL(1024) histogram_1(const Histogram call) { sum_share<u8>(call); }
KERNEL(1024) histogram_2(const Histogram call) { sum_share<u16>(call); }
