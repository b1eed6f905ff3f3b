// Finds quantiles by radix selection, for all groups at once. The two kernels take turns, and each turn settles one digit
// of every end.
#include "../quantiles.h"
#include "block.cuh"

constexpr int kThreads = 512, kEach = 8, kSlots = 2048;

INLINE int slot_of(i64 cell) { return u32(cell) * 0x9e3779b9u >> 21; }

// Returns the cell of a row's weight, or -1. While a group's two ends agree, the cells of the low one serve both.
INLINE i64 cell_of(const BracketQuantiles& call, i64 list, i64 row, int settled) {
  const i64 at = list * call.rows + row;
  const int group = row < call.rows ? call.group(at) : -1;
  if (group < 0) return -1;
  const i64 search = 2 * (list * call.n_groups + group);
  const u32 key = call.keys[at], known = key & ~(kNoKey >> settled);
  const int end = known == call.ends[search] ? 0 : known == call.ends[search + 1] ? 1 : -1;
  return end < 0 ? -1 : ((search + end) << call.digit_bits) + (key << settled >> (32 - call.digit_bits));
}

// A block weighs one chunk of a list's rows. A few cells get most rows, so the block gathers those in shared memory: the
// rows race to name each slot's cell, and only the losers add to global memory one by one.
KERNEL(kThreads, BLOCKS(kAny, 2)) weigh_digits(const BracketQuantiles call) {
  __shared__ u64 owners[kSlots];
  __shared__ u32 lows[kSlots], highs[kSlots];  // 64-bit atomics are slow in shared memory
  const i64 chunks = ceil_div(call.rows, kThreads * kEach), list = blockIdx.x / chunks;
  const i64 first_row = blockIdx.x % chunks * (kThreads * kEach) + threadIdx.x;
  const int settled = call.settled[0];
  for (int slot = threadIdx.x; slot < kSlots; slot += kThreads) lows[slot] = highs[slot] = 0;
  i64 cells[kEach];
#pragma unroll
  for (int k = 0; k < kEach; k++) cells[k] = cell_of(call, list, first_row + k * kThreads, settled);
#pragma unroll
  for (int k = 0; k < kEach; k++)
    if (cells[k] >= 0) owners[slot_of(cells[k])] = cells[k];
  __syncthreads();
#pragma unroll
  for (int k = 0; k < kEach; k++) {
    if (cells[k] < 0) continue;
    const u64 weight = call.weight(list * call.rows + first_row + k * kThreads);
    const int slot = slot_of(cells[k]);
    if (owners[slot] != cells[k]) {
      atomicAdd(call.cells + cells[k], weight);
      continue;
    }
    const u32 low = u32(weight), carry = low && atomicAdd(lows + slot, low) > ~low;
    if (const u32 high = u32(weight >> 32) + carry) atomicAdd(highs + slot, high);
  }
  __syncthreads();
  for (int slot = threadIdx.x; slot < kSlots; slot += kThreads)
    if (const u64 weight = u64(highs[slot]) << 32 | lows[slot]) atomicAdd(call.cells + owners[slot], weight);
}

// A warp settles one group, with eight digits to a lane. It leaves the cells empty for the next turn.
KERNEL(128) settle_digits(const BracketQuantiles call) {
  const i64 job = blockIdx.x * 4ll + warp_id();
  if (job >= call.lists * call.n_groups) return;
  const int settled = call.settled[job], digits = 1 << call.digit_bits, first_digit = 8 * lane_id();
  const u32 ends[2] = {call.ends[2 * job], call.ends[2 * job + 1]};
  const u64 ranks[2] = {call.ranks[2 * job], call.ranks[2 * job + 1]};
  __syncwarp();
  u64 weights[8];
#pragma unroll
  for (int end = 0; end < 2; end++) {
    u64* cells = call.cells + (2 * job + end) * digits;
    u64 own = 0;
#pragma unroll
    for (int k = 0; k < 8; k++) {
      if (end == 0 || ends[0] != ends[1]) weights[k] = first_digit + k < digits ? cells[first_digit + k] : 0;
      if (weights[k]) cells[first_digit + k] = 0;
      own += weights[k];
    }
    const u64 running = warp_running_sum(own), total = __shfl_sync(kWholeWarp, running, 31);
    const u64 rank = settled ? ranks[end] : call.rank(job / call.n_groups, total, end);
    if (!total && lane_id() == 0) call.ends[2 * job + end] = kNoKey;
    u64 before = running - own;
#pragma unroll
    for (int k = 0; k < 8; before += weights[k++])
      if (before < rank && rank <= before + weights[k]) {
        call.ends[2 * job + end] = ends[end] | u32(first_digit + k) << (32 - settled - call.digit_bits);
        call.ranks[2 * job + end] = rank - before;
      }
  }
  if (lane_id() == 0) call.settled[job] = settled + call.digit_bits;
}
