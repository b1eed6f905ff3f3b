// Divides the work of a step's histograms among blocks.
#pragma once
#include "counters.cuh"

constexpr int kFewJobs = 256;  // whose work each block can count for itself

// What the block sums next.
template <class Bin>
struct Task {
  Segment<Bin> segment;  // of length 0 when the share is done
  Sums* cells;
  bool whole, new_columns;
};

// The blocks of a tile share the work of all jobs evenly, but a short job goes whole to the share that it begins in.
// Grid: tiles x shares. Fewer tiles, as in a sample of columns, get more shares. One warp of a block works this out.
struct Share {
  const i64* work_before;
  i64 at, end;
  int tile, job = -1, tree = -1;
  bool sampled, needed = false;

  INLINE void begin(const Histogram& call, i64* few_jobs) {
    const u32 sample_tiles = call.sample.tiles_used(), tiles = sample_tiles ? sample_tiles : ceil_div(call.bins.features(), kTile);
    const u32 block = blockIdx.y * gridDim.x + blockIdx.x, jobs = call.trees * call.batch;
    work_before = call.work_before ? call.work_before : few_jobs;
    if (!call.work_before) {
      i64 total = 0;
      for (u32 job = lane_id(); job - lane_id() <= jobs; job += 32) {
        const i64 work = job < jobs ? few_jobs[job] : 0, running = total + warp_running_sum(work);
        few_jobs[job] = running - work, total = __shfl_sync(kWholeWarp, running, 31);
      }
      __syncwarp();
    }
    const i64 size = ceil_div(work_before[jobs], gridDim.x * gridDim.y / tiles);
    sampled = sample_tiles, tile = block % tiles, at = block / tiles * size, end = lesser(at + size, work_before[jobs]);
  }

  INLINE void choose_columns(const Histogram& call) {
    const int feature = sampled ? call.sample.feature(call.owner(tree), tile, lane_id()) : tile * kTile + lane_id();
    const int* offsets = call.offsets + (u32(feature) < call.features ? feature : 0);
    const int size = offsets[1] - offsets[0];
    column(lane_id()) = {offsets[0], call.needs(tree, feature) ? size : 0};
    needed = __ballot_sync(kWholeWarp, column(lane_id()).size);
  }

  template <class Bin>
  INLINE Task<Bin> next(const Histogram& call) {
    const int last_tree = tree;
    while (at < end) {
      job = job >= 0 && work_before[job + 2] > at ? job + 1 : last_at_most<i64>(work_before, call.trees * call.batch, at);
      const i64 before = work_before[job], work = work_before[job + 1] - before, done = at - before;
      const int count = work - call.job_cost, its_tree = job / u32(call.batch), slot = call.slots[job];
      const RowList rows = RowList::of(call.index, call.owner(its_tree), call.nodes[job]);
      if (its_tree != tree) tree = its_tree, choose_columns(call);
      at = before + work;
      const bool whole = call.is_whole(count);
      const auto rows_within = [&](i64 part) { return part >= work ? count : part ? int(part * count / work) : 0; };
      const int first = rows_within(done), length = (whole ? count : rows_within(end - before)) - first;
      if ((whole && done) || !length || !needed) continue;
      const Bin* bins = sampled ? reinterpret_cast<const Bin*>(call.sample.tile(call.owner(tree), tile, call.index.rows))
                                : DenseReader<Bin>{call.bins}.address(0, tile * kTile);
      const Segment<Bin> segment = {bins, call.pairs + tree * call.index.rows, rows.from(first), length};
      return {segment, call.pool.slot(tree, slot), whole, tree != last_tree};
    }
    return {};
  }
};

// A block has a multiple of 128 threads, and at least kFewJobs.
template <class Bin>
INLINE void sum_share(const Histogram& call) {
  DYNAMIC_SHARED(u32, counters);
  __shared__ i64 few_jobs[kFewJobs + 32];
  __shared__ Task<Bin> task;
  if (!call.work_before && threadIdx.x < call.trees * call.batch) few_jobs[threadIdx.x] = call.work_in(threadIdx.x);
  __syncthreads();
  Share share;
  if (warp_id() == 0) share.begin(call, few_jobs);
  for (bool counters_empty = false;; __syncthreads()) {
    if (warp_id() == 0)
      if (const Task<Bin> next = share.next<Bin>(call); lane_id() == 0) task = next;
    __syncthreads();
    if (!task.segment.length) return;
    counters_empty &= !task.new_columns;  // those of the features that are not needed are never emptied
    sum_segment(task.segment, task.whole, {task.cells, nullptr}, counters, counters_empty);
  }
}
