// Finds the areas under curves, by a scan in four launches. A block takes a chunk of one curve, and a thread a few
// neighbouring places.
#include "../curves.h"
#include "block.cuh"

constexpr int kThreads = 256, kPerThread = 8;

INLINE Point from_below(Point point, int by) {
  return {__shfl_up_sync(kWholeWarp, point.hits, by), __shfl_up_sync(kWholeWarp, point.misses, by)};
}

INLINE Chunk from_below(Chunk chunk, int by) {
  return {from_below(chunk.total, by), from_below(chunk.last_end, by), __shfl_up_sync(kWholeWarp, u32(chunk.has_end), by)};
}

// Joins the chunks of the threads before this one. A kernel may call it once.
INLINE Chunk block_before(Chunk own) {
  __shared__ Chunk by_warp[kThreads / 32];
  for (int step = 1; step < 32; step *= 2) {
    const Chunk below = from_below(own, step);
    if (lane_id() >= step) own = below + own;
  }
  if (lane_id() == 31) by_warp[warp_id()] = own;
  const Chunk in_warp = from_below(own, 1);
  __syncthreads();
  Chunk before{};
  for (int warp = 0; warp < warp_id(); warp++) before = before + by_warp[warp];
  return lane_id() ? before + in_warp : before;
}

// Reads a thread's places, 16 bytes at a time where it can. Past the curve's end it gives zeros.
template <class T>
INLINE void read_places(const T* from, i64 left, T (&to)[kPerThread]) {
  if (left >= kPerThread && reinterpret_cast<u64>(from) % sizeof(Words) == 0) {
    const Words words[2] = {reinterpret_cast<const Words*>(from)[0], reinterpret_cast<const Words*>(from)[1]};
#pragma unroll
    for (int i = 0; i < kPerThread; i++) to[i] = bits_as<T>(words[i / 4].at[i % 4]);
  } else {
#pragma unroll
    for (int i = 0; i < kPerThread; i++) to[i] = i < left ? from[i] : 0;
  }
}

// The places that one thread takes. Those past the curve's end weigh nothing and end no step.
struct Places {
  i64 curve;
  float positives[kPerThread], negatives[kPerThread];
  u32 ends = 0;  // a bit for each place that ends a step
  Chunk whole{};

  INLINE explicit Places(const CurveAreas& call) : curve(blockIdx.x / u32(call.chunks)) {
    const i64 first = (i64(blockIdx.x % u32(call.chunks)) * kThreads + threadIdx.x) * kPerThread;
    const i64 at = curve * call.places + first;
    const int left = greater<i64>(lesser<i64>(call.places - first, kPerThread + 1), 0);
    u32 keys[kPerThread];
    read_places(call.keys + at, left, keys), read_places(call.positives + at, left, positives);
    if (call.negatives) read_places(call.negatives + at, left, negatives);
    const u32 following = left > kPerThread ? call.keys[at + kPerThread] : 0;
#pragma unroll
    for (int i = 0; i < kPerThread; i++) {
      if (!call.negatives) negatives[i] = i < left ? 1 - positives[i] : 0;
      const bool end = i + 1 == left || (i < left && keys[i] != (i + 1 < kPerThread ? keys[(i + 1) % kPerThread] : following));
      whole.total = whole.total + weight(call, i), ends |= end << i;
      if (end) whole.last_end = whole.total, whole.has_end = 1;
    }
  }

  INLINE Point weight(const CurveAreas& call, int i) const { return call.units(curve, positives[i], negatives[i]); }
};

KERNEL(kThreads, BLOCKS(kAny, 3)) sum_chunks(const CurveAreas call) {
  const Chunk own = Places(call).whole, before = block_before(own);
  if (threadIdx.x == kThreads - 1) call.by_chunk[blockIdx.x] = before + own;
}

// Replaces each chunk with all that lies before it. The last thread gets the whole.
INLINE Chunk join(Chunk* chunks, int count) {
  const int share = ceil_div(count, kThreads), first = threadIdx.x * share, end = lesser(first + share, count);
  Chunk own{};
  for (int i = first; i < end; i++) own = own + chunks[i];
  Chunk before = block_before(own);
  for (int i = first; i < end; i++) {
    const Chunk next = before + chunks[i];
    chunks[i] = before, before = next;
  }
  return before;
}

// A block joins one group of as many chunks as it has threads.
KERNEL(kThreads) join_chunks(const CurveAreas call) {
  const i64 curve = blockIdx.x / u32(call.groups), first = blockIdx.x % u32(call.groups) * kThreads;
  const Chunk whole = join(call.by_chunk + curve * call.chunks + first, lesser<i64>(call.chunks - first, kThreads));
  if (threadIdx.x == kThreads - 1) call.by_group[blockIdx.x] = whole;
}

// A block joins one curve's groups.
KERNEL(kThreads) join_groups(const CurveAreas call) {
  const Chunk whole = join(call.by_group + blockIdx.x * call.groups, call.groups);
  if (threadIdx.x == kThreads - 1) call.areas[blockIdx.x] = {0, whole.total};
}

KERNEL(kThreads, BLOCKS(3, 1)) add_steps(const CurveAreas call) {
  const Places places(call);
  const i64 group = places.curve * call.groups + blockIdx.x % u32(call.chunks) / kThreads;
  const Chunk before = call.by_group[group] + call.by_chunk[blockIdx.x] + block_before(places.whole);
  const StepArea step_area(call, places.curve, call.areas[places.curve].total);
  Point from = before.last_end, to = before.total;
  u64 own = 0, area;
#pragma unroll
  for (int i = 0; i < kPerThread; i++) {
    to = to + places.weight(call, i);
    if (places.ends >> i & 1) own += step_area(from, to), from = to;
  }
  block_sum_before(own, area);
  if (threadIdx.x == 0) atomic_add(call.areas[places.curve].area, area);
}
