// A scan in three launches. A block takes a chunk of one curve, and a thread a few neighbouring places.
#include "../curves.h"
#include "block.cuh"

constexpr int kThreads = 256, kPerThread = 8;

INLINE Point from_below(Point point, int by) {
  return {__shfl_up_sync(kWholeWarp, point.hits, by), __shfl_up_sync(kWholeWarp, point.misses, by)};
}

INLINE Stretch from_below(Stretch stretch, int by) {
  return {from_below(stretch.total, by), from_below(stretch.last_end, by), __shfl_up_sync(kWholeWarp, u32(stretch.has_end), by)};
}

// Joins the stretches of the threads before this one. A kernel may call it once.
INLINE Stretch block_before(Stretch own) {
  __shared__ Stretch by_warp[kThreads / 32];
  for (int step = 1; step < 32; step *= 2) {
    const Stretch below = from_below(own, step);
    if (lane_id() >= step) own = below + own;
  }
  if (lane_id() == 31) by_warp[warp_id()] = own;
  const Stretch in_warp = from_below(own, 1);
  __syncthreads();
  Stretch before{};
  for (int warp = 0; warp < warp_id(); warp++) before = before + by_warp[warp];
  return lane_id() ? before + in_warp : before;
}

// A thread's places. Those past the curve's end weigh nothing and end no step.
struct Places {
  i64 curve;
  Point weights[kPerThread];
  bool ends[kPerThread];
  Stretch whole{};

  INLINE explicit Places(const CurveAreas& call) : curve(blockIdx.x / u32(call.chunks)) {
    const i64 first = (i64(blockIdx.x % u32(call.chunks)) * kThreads + threadIdx.x) * kPerThread;
#pragma unroll
    for (int i = 0; i < kPerThread; i++) {
      const bool inside = first + i < call.places;
      weights[i] = inside ? call.weight(curve, first + i) : Point{};
      ends[i] = inside && call.ends_step(curve, first + i);
      whole = whole + Stretch{weights[i], weights[i], ends[i]};
    }
  }
};

KERNEL(kThreads) sum_chunks(const CurveAreas call) {
  const Stretch own = Places(call).whole, before = block_before(own);
  if (threadIdx.x == kThreads - 1) call.stretches[blockIdx.x] = before + own;
}

// A block for each curve. Replaces each chunk's stretch with all that lies before the chunk.
KERNEL(kThreads) join_chunks(const CurveAreas call) {
  Stretch* stretches = call.stretches + blockIdx.x * call.chunks;
  const i64 share = ceil_div(call.chunks, kThreads), first = threadIdx.x * share, end = lesser(first + share, call.chunks);
  Stretch own{};
  for (i64 chunk = first; chunk < end; chunk++) own = own + stretches[chunk];
  Stretch before = block_before(own);
  for (i64 chunk = first; chunk < end; chunk++) {
    const Stretch next = before + stretches[chunk];
    stretches[chunk] = before, before = next;
  }
  if (threadIdx.x == kThreads - 1) call.areas[blockIdx.x] = {0, before.total};
}

KERNEL(kThreads) add_steps(const CurveAreas call) {
  const Places places(call);
  const Stretch before = call.stretches[blockIdx.x] + block_before(places.whole);
  const StepArea step_area(call, places.curve, call.areas[places.curve].total);
  Point from = before.last_end, to = before.total;
  u64 own = 0, area;
#pragma unroll
  for (int i = 0; i < kPerThread; i++) {
    to = to + places.weights[i];
    if (places.ends[i]) own += step_area(from, to), from = to;
  }
  block_sum_before(own, area);
  if (threadIdx.x == 0) atomic_add(call.areas[places.curve].area, area);
}
