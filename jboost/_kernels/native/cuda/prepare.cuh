// Prepares the pool and the division of work, in a launch before a histogram's.
#pragma once
#include "../histogram.h"
#include "block.cuh"

// Zeroes the slots that blocks share, and counts the work before each job in units of so many rows.
// Grid: cell blocks x batch x trees.
INLINE void prepare_jobs(const Histogram& call, u32 unit) {
  const i64 job = blockIdx.z * call.batch + blockIdx.y;
  if (job == 0 && blockIdx.x == 0) {
    const i64 jobs = call.trees * call.batch, each = ceil_div(jobs, blockDim.x);
    const i64 begin = lesser(threadIdx.x * each, jobs), end = lesser(begin + each, jobs);
    i64 work = 0, total;
    for (i64 j = begin; j < end; j++) work += call.work_in(j, unit);
    work = block_sum_before(work, total);
    for (i64 j = begin; j < end; j++) call.work_before[j] = work, work += call.work_in(j, unit);
    if (threadIdx.x == 0) call.work_before[jobs] = total;
  }
  if (call.nodes[job] < 0 || call.is_whole(call.rows_in(job))) return;
  Sums* cells = call.pool.slot(blockIdx.z, call.slots[job]);
  const int size = call.offsets[call.features];
  for (i64 i = blockIdx.x * blockDim.x + threadIdx.x; i < size; i += gridDim.x * blockDim.x) cells[i] = {0, 0};
}
