// Finds splits in histograms of several channels, with a launch for each step.
// Grid: blocks x batch x trees, but the scan takes siblings together.
#include "../channel_splits.h"
#include "block.cuh"

constexpr int kThreads = 128, kWarps = kThreads / 32, kEach = 8;

INLINE i64 own_job(const ChannelSplits& call) { return blockIdx.z * call.batch + blockIdx.y; }

// Turns one feature's cells into the sums below them, and subtracts those from its parent's, if there are any.
INLINE void scan_cells(Sums* cells, Sums* parent, int width, bool accumulates) {
  Sums before = {0, 0};
  for (int window = lane_id(); window - lane_id() < width; window += 32 * kEach) {
    Sums own[kEach], above[kEach];
#pragma unroll
    for (int k = 0; k < kEach; k++) {
      const int bin = window + 32 * k;
      own[k] = bin < width ? cells[bin] : Sums{0, 0}, above[k] = parent && bin < width ? parent[bin] : Sums{0, 0};
    }
#pragma unroll
    for (int k = 0; k < kEach; k++) {
      const int bin = window + 32 * k;
      if (bin - lane_id() >= width) break;
      if (accumulates) {
        const Sums running = before + Sums{warp_running_sum(own[k].grad), warp_running_sum(own[k].hess)};
        own[k] = running - own[k], before = {__shfl_sync(kWholeWarp, running.grad, 31), __shfl_sync(kWholeWarp, running.hess, 31)};
        if (bin < width) cells[bin] = own[k];
      }
      if (parent && bin < width) parent[bin] = above[k] - own[k];
    }
  }
}

// A warp scans one feature of one channel.
KERNEL(kThreads) scan_channels(const ChannelSplits call) {
  const i64 pair = blockIdx.z * (call.batch / 2) + blockIdx.y, first = call.in_turn(pair, 0), second = call.in_turn(pair, 1);
  if (!call.exists(first)) return;
  if (blockIdx.x == 0 && threadIdx.x == 0) call.winners[first] = call.winners[second] = 0;
  const bool subtracts = call.nodes.sibling[second] >= 0;
  for (i64 item = blockIdx.x * kWarps + warp_id(); item < call.channels * call.size[1]; item += gridDim.x * kWarps) {
    const int channel = item / call.size[1], feature = item % call.size[1];
    if (!call.in_tree[blockIdx.z * call.features + feature]) continue;
    const int offset = call.offsets[feature], width = call.offsets[feature + 1] - offset;
    const bool accumulates = !call.is_categorical(feature);
    scan_cells(call.cells(first, channel) + offset, subtracts ? call.cells(second, channel) + offset : nullptr, width, accumulates);
    if (call.exists(second) && !subtracts) scan_cells(call.cells(second, channel) + offset, nullptr, width, accumulates);
  }
}

// A block sorts one feature's categories.
KERNEL(kThreads) sort_categories(const ChannelSplits call) {
  const i64 job = own_job(call);
  for (int feature = blockIdx.x; feature < call.size[1]; feature += gridDim.x)
    if (call.is_categorical(feature) && call.may_split(job, feature))
      if (const SplitCandidates candidates(call, job, feature); !candidates.one_hot) candidates.sort_categories(Block());
}

// A thread scores the candidates that cut at one cell.
KERNEL(kThreads) score_candidates(const ChannelSplits call) {
  const i64 job = own_job(call);
  if (!call.exists(job)) return;
  for (int cell = blockIdx.x * kThreads + threadIdx.x; cell < call.offsets[call.size[1]]; cell += gridDim.x * kThreads) {
    const int feature = last_at_most(call.offsets, call.size[1], cell);
    if (!call.may_split(job, feature)) continue;
    const SplitCandidates candidates(call, job, feature);
    for (int side = 0; side < candidates.sides(); side++) candidates.score<1>(side, cell - candidates.first, 1);
  }
}

// A block selects one feature's best candidate.
KERNEL(kThreads) select_best(const ChannelSplits call) {
  __shared__ u64 by_warp[kWarps];
  const auto highest = [&](u64 own) {
    own = warp_max(own);
    __syncthreads();
    if (lane_id() == 0) by_warp[warp_id()] = own;
    __syncthreads();
    return warp_max(by_warp[lane_id() % kWarps]);
  };
  const i64 job = own_job(call);
  for (int feature = blockIdx.x; feature < call.size[1]; feature += gridDim.x) {
    if (!call.may_split(job, feature)) continue;
    const SplitCandidates candidates(call, job, feature);
    candidates.add_up_group(threadIdx.x, kThreads);
    if (const u64 best = candidates.select(threadIdx.x, kThreads, highest); threadIdx.x == 0) atomicMax(call.winners + job, best);
  }
}

// A block writes one node's best split and its children.
KERNEL(kThreads, 1) write_winners(const ChannelSplits call) {
  if (const i64 job = own_job(call); call.exists(job)) write_winner(call, job, threadIdx.x, kThreads);
}
