// The kernels that list each node's rows. Grid: row blocks x models.
#include "../growing.h"
#include "block.cuh"

constexpr int kThreads = 256, kEach = 8, kChunk = kThreads * kEach;

// The first of a lane's places in a chunk. The others follow 32 apart, so each warp keeps a run of rows in order.
INLINE int place_in_chunk() { return warp_id() * 32 * kEach + lane_id(); }

KERNEL(kThreads) count_exponents(const CountExponents call) {
  __shared__ int counts[2 * 256];
  const i64 model = blockIdx.y;
  counts[threadIdx.x] = counts[256 + threadIdx.x] = 0;
  __syncthreads();
  for (i64 first = i64(blockIdx.x) * kChunk + place_in_chunk(); first < call.rows; first += i64(gridDim.x) * kChunk) {
    float grad[kEach], hess[kEach];
#pragma unroll
    for (int k = 0; k < kEach; k++) {
      const i64 at = model * call.rows + lesser(first + 32 * k, call.rows - 1);
      grad[k] = call.grad[at], hess[k] = call.hess[at];
    }
#pragma unroll
    for (int k = 0; k < kEach; k++)
      if (first + 32 * k < call.rows)
        atomicAdd(counts + exponent_field(grad[k]), 1), atomicAdd(counts + 256 + exponent_field(hess[k]), 1);
  }
  __syncthreads();
  for (int i = threadIdx.x; i < 2 * 256; i += kThreads)
    if (counts[i]) atomicAdd(call.counts + model * 2 * 256 + i, counts[i]);
}

KERNEL(kThreads) start_tree(const StartTree call) {
  const i64 model = blockIdx.y, rows = call.index.rows;
  const Pair scale = call.scales[model];
  Sums sum = {0, 0};
  for (i64 chunk = i64(blockIdx.x) * kChunk; chunk < rows; chunk += i64(gridDim.x) * kChunk) {
    const i64 first = chunk + place_in_chunk();
    Pair pairs[kEach];
    u32 kept[kEach];
    int place[1] = {0};
#pragma unroll
    for (int k = 0; k < kEach; k++) {
      const i64 at = model * rows + first + 32 * k;
      pairs[k] = first + 32 * k < rows ? quantize(call.grad[at], call.hess[at], scale) : Pair{0, 0};
    }
#pragma unroll
    for (int k = 0; k < kEach; k++) {
      if (first + 32 * k < rows) call.pairs[model * rows + first + 32 * k] = pairs[k];
      sum = sum + widen(pairs[k]);
      kept[k] = __ballot_sync(kWholeWarp, pairs[k].grad != 0 || pairs[k].hess != 0);
      place[0] += __popc(kept[k]);
    }
    claim<1>({&call.index.span(model, 0).count}, place);
    int* order = call.index.buffer(model, 0) + place[0];
#pragma unroll
    for (int k = 0; k < kEach; k++) {
      if (kept[k] >> lane_id() & 1) order[lanes_below(kept[k])] = first + 32 * k;
      order += __popc(kept[k]);
    }
  }
  Sums total;
  block_sum_before(sum.grad, total.grad), block_sum_before(sum.hess, total.hess);
  if (threadIdx.x == 0) atomic_add(call.totals[model].grad, total.grad), atomic_add(call.totals[model].hess, total.hess);
}

// The lists stream past the cache, which the columns of bins need.
template <class Reader>
INLINE void partition_chunk(const Partition& call, const Reader& read, i64 job, const int* rows, int length, Span children) {
  const i64 model = blockIdx.y;
  const Route route = call.routes[job];
  int row[kEach], places[2] = {0, 0};
  decltype(read(0, 0)) bin[kEach];
  u32 lefts[kEach], rights[kEach];
#pragma unroll
  for (int k = 0; k < kEach; k++) row[k] = __ldcs(rows + lesser(place_in_chunk() + 32 * k, length - 1));
#pragma unroll
  for (int k = 0; k < kEach; k++) bin[k] = read(row[k], route.feature);
#pragma unroll
  for (int k = 0; k < kEach; k++) {
    const bool real = place_in_chunk() + 32 * k < length, right = goes_right(bin[k], route, call.sets, job);
    lefts[k] = __ballot_sync(kWholeWarp, real && !right), rights[k] = __ballot_sync(kWholeWarp, real && right);
    places[0] += __popc(lefts[k]), places[1] += __popc(rights[k]);
  }
  claim<2>({&call.index.span(model, route.left).count, &call.index.span(model, route.left + 1).count}, places);
  int* out = call.index.buffer(model, children.buffer);
  int left = children.parent_begin + places[0], right = children.parent_end - 1 - places[1];
#pragma unroll
  for (int k = 0; k < kEach; k++) {
    if ((lefts[k] | rights[k]) >> lane_id() & 1)
      __stcs(out + (lefts[k] >> lane_id() & 1 ? left + lanes_below(lefts[k]) : right - lanes_below(rights[k])), row[k]);
    left += __popc(lefts[k]), right -= __popc(rights[k]);
  }
}

// The batch is at most kThreads. Integer sums do not mind which chunk reaches a child first, so one pass is enough.
KERNEL(kThreads) partition(const Partition call) {
  __shared__ int chunks_before[kThreads];
  __shared__ Span children[kThreads];
  const i64 model = blockIdx.y, own_job = model * call.batch + threadIdx.x;
  int count = 0, chunks;
  if (const int node = threadIdx.x < call.batch ? call.nodes[own_job] : -1; node >= 0) {
    const Span span = call.index.span(model, node);
    const int begin = call.index.begin(model, node);
    count = span.count;
    children[threadIdx.x] = {begin, begin + count, !span.buffer, 0};
    if (blockIdx.x == 0) call.open_children(model, own_job);
  }
  chunks_before[threadIdx.x] = block_sum_before(int(ceil_div(count, kChunk)), chunks);
  __syncthreads();
  with_reader(call.bins, [&](auto read) {
    for (int chunk = blockIdx.x; chunk < chunks; chunk += gridDim.x) {
      const int job = last_at_most(chunks_before, kThreads, chunk);
      const Span span = children[job];
      const int begin = span.parent_begin + (chunk - chunks_before[job]) * kChunk;
      partition_chunk(call, read, model * call.batch + job, call.index.buffer(model, !span.buffer) + begin,
                      lesser(kChunk, span.parent_end - begin), span);
    }
  });
}
