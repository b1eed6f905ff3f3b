// Sums the histograms of sparse tables.
//
// A histogram is far too large for shared memory, so most entries add straight to the pool. Those of a common word
// would queue there for one address. A block therefore keeps some cells in shared memory, which it picks by looking
// at a few thousand entries: the more common a cell, the likelier it is to take its place in that table.
#include "prepare.cuh"
#include "row_list.cuh"

constexpr int kThreads = 512;
constexpr int kRowLanes = 8;  // threads that share a row: one sector of memory at a time
constexpr int kPlaceBits = 11, kPlaces = 1 << kPlaceBits;
constexpr int kEntriesToLookAt = 4 * kPlaces;
constexpr int kSmallestShare = kThreads / kRowLanes;

INLINE void add_to_pool(Sums& cell, Sums sums) { atomic_add(cell.grad, sums.grad), atomic_add(cell.hess, sums.hess); }

// Counters that hold 64-bit sums in halves, because shared memory has native atomics only for 32 bits.
struct Counters {
  u32 low[kPlaces], high[kPlaces];

  INLINE void add(int place, i64 value) {
    const u32 old = atomicAdd(low + place, u32(value));
    if (const u32 rest = u32(value >> 32) + (old + u32(value) < old)) atomicAdd(high + place, rest);
  }
  INLINE i64 take(int place) {
    const i64 value = u64(high[place]) << 32 | low[place];
    low[place] = high[place] = 0;
    return value;
  }
};

struct CommonCells {
  int cells[kPlaces];
  Counters grad, hess;

  INLINE static int place_of(int cell) { return u32(cell) * 0x9e3779b1u >> (32 - kPlaceBits); }

  INLINE void pick(const int* entries, int length) {
    for (int place = threadIdx.x; place < kPlaces; place += kThreads)
      cells[place] = -1, grad.low[place] = grad.high[place] = hess.low[place] = hess.high[place] = 0;
    __syncthreads();
    for (int i = threadIdx.x; i < length; i += kThreads) atomicExch(cells + place_of(entries[i]), entries[i]);
    __syncthreads();
  }
  INLINE void add(int cell, Sums sums, Sums* pool) {
    if (const int place = place_of(cell); cells[place] == cell) grad.add(place, sums.grad), hess.add(place, sums.hess);
    else add_to_pool(pool[cell], sums);
  }
  INLINE void flush(Sums* pool) {
    __syncthreads();
    for (int place = threadIdx.x; place < kPlaces; place += kThreads)
      if (const Sums sums = {grad.take(place), hess.take(place)}; !is_empty(sums)) add_to_pool(pool[cells[place]], sums);
    __syncthreads();
  }
};

KERNEL(256) prepare(const SparseHistogram call) { prepare_jobs(call, 1); }

// The blocks share the rows of all jobs evenly, at a `job_cost` of 0.
KERNEL(kThreads, BLOCKS(kAny, 2)) add_entries(const SparseHistogram call) {
  __shared__ CommonCells common;
  const i64 jobs = call.trees * call.batch, rows_in_all = call.work_before[jobs];
  const i64 share = greater<i64>(ceil_div(rows_in_all, gridDim.x), kSmallestShare);
  const int *starts = call.bins.starts, *cells = call.bins.keys;
  for (i64 begin = blockIdx.x * share, end = lesser(begin + share, rows_in_all), at = begin; at < end;) {
    const i64 job = last_at_most<i64>(call.work_before, jobs, at), tree = job / call.batch;
    const int length = lesser(end, call.work_before[job + 1]) - at;
    const RowList rows = RowList::of(call.index, call.owner(tree), call.nodes[job]).from(at - call.work_before[job]);
    const Pair* pairs = call.pairs + tree * call.index.rows;
    if (at == begin) common.pick(cells + starts[rows[0]], lesser(kEntriesToLookAt, starts[call.bins.rows()] - starts[rows[0]]));
    Sums *pool = call.cells_of(job), total = {0, 0};
    for (int i = threadIdx.x / kRowLanes; i < length; i += kThreads / kRowLanes) {
      const int row = rows[i], stop = starts[row + 1];
      const Sums pair = widen(pairs[row]);
      if (threadIdx.x % kRowLanes == 0) total = total + pair;
      for (int entry = starts[row] + threadIdx.x % kRowLanes; entry < stop; entry += kRowLanes) common.add(cells[entry], pair, pool);
    }
    Sums block_total;
    block_sum_before(total.grad, block_total.grad), block_sum_before(total.hess, block_total.hess);
    if (threadIdx.x == 0) add_to_pool(call.totals[job], block_total);
    common.flush(pool);
    at += length;
  }
}

// A thread takes a feature. Grid: feature blocks x batch x trees.
KERNEL(256) add_absent(const SparseHistogram call) {
  const i64 job = blockIdx.z * call.batch + blockIdx.y;
  if (call.nodes[job] < 0) return;
  for (i64 feature = blockIdx.x * blockDim.x + threadIdx.x; feature < call.features; feature += gridDim.x * blockDim.x)
    call.add_absent(call.cells_of(job), call.totals[job], feature);
}
