// Divides the work of a step's histograms among blocks.
#pragma once
#include "counters.cuh"

constexpr int kFewJobs = 256;  // up to this many jobs, each block counts their work for itself

// The rows that a block sums next, and where their sums go.
template <class Bin>
struct Task {
  Segment<Bin> segment;  // without rows when the share is done
  Target target;
  int whole;
};

// The blocks of a tile share the work of all jobs evenly, but a short job goes whole to the share that it begins in.
// Grid: tiles x shares. Fewer tiles, as in a sample of columns, get more shares. One warp of a block works this out.
struct Share {
  const i64* work_before;
  u32 nth, size, at, end;  // in runs of rows
  int tile, job, tree;
  int sampled, needed;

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
    const u32 shares = gridDim.x * gridDim.y / tiles, work = work_before[jobs];
    sampled = sample_tiles, tile = block % tiles, nth = block / tiles, size = (work + shares - 1) / shares;
    job = tree = -1, needed = false, at = nth * size, end = lesser(at + size, work);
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
    while (at < end) {
      job = job >= 0 && work_before[job + 2] > at ? job + 1 : last_at_most<i64>(work_before, call.trees * call.batch, at);
      const u32 before = work_before[job], after = work_before[job + 1], first = before + u32(call.job_cost) / kRun;
      const int its_tree = job / u32(call.batch), slot = call.slots[job], node = call.nodes[job];
      const RowList rows = RowList::of(call.index, call.owner(its_tree), node);
      const int count = call.index.span(call.owner(its_tree), node).count;
      if (its_tree != tree) tree = its_tree, choose_columns(call);
      const bool whole = call.is_whole(count), is_begun = at > before;
      const u32 from = greater(at, first), to = lesser(end, after);
      at = after;
      if ((whole ? is_begun : from >= to) || !needed) continue;
      const Bin* bins = sampled ? reinterpret_cast<const Bin*>(call.sample.tile(call.owner(tree), tile, call.index.rows))
                                : DenseReader<Bin>{call.bins}.address(0, tile * kTile);
      Segment<Bin> segment = {bins, call.pairs + tree * call.index.rows, rows, count, 0, u32(count), 0, 0, 0, count, node & 1};
      if (!whole) {
        segment.begin = (from - nth * size) * kRun, segment.end = (to - nth * size) * kRun;
        segment.blocks_before = nth - first / size, segment.blocks = after / size - first / size;
        segment.joins = first % size, segment.leaves = after % size;
      }
      return {segment, {call.pool.slot(tree, slot), false, false}, whole};
    }
    return {};
  }
};

// Sums one block's share of the jobs. A block has a multiple of 128 threads, and at least kFewJobs.
template <class Bin>
INLINE void sum_share(const Histogram& call) {
  DYNAMIC_SHARED(Words, shared);
  u32* counters = reinterpret_cast<u32*>(shared);
  __shared__ i64 few_jobs[kFewJobs + 32];
  __shared__ Task<Bin> task;
  __shared__ Share kept_share;
  if (!call.work_before && threadIdx.x < call.trees * call.batch) few_jobs[threadIdx.x] = call.work_in(threadIdx.x, kRun);
  __syncthreads();
  if (warp_id() == 0) {
    Share share;
    share.begin(call, few_jobs);
    if (lane_id() == 0) kept_share = share;
    __syncwarp();
  }
  for (;; __syncthreads()) {
    if (warp_id() == 0) {
      Share share = kept_share;
      const Task<Bin> next = share.next<Bin>(call);
      __syncwarp();
      if (lane_id() == 0) task = next, kept_share = share;
    }
    __syncthreads();
    if (!task.segment.count) return;
    Segment<Bin> segment = task.segment;
    segment.tile = in_global_memory(segment.tile), segment.pairs = in_global_memory(segment.pairs);
    sum_segment(segment, task.whole, task.target, counters);
  }
}
