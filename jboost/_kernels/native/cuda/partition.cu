// Divides the rows of some nodes between their children. Integer sums do not mind which chunk reaches a child first, so
// one pass is enough. Grid: (row blocks, and then one for each node to open) x trees.
#include "../partition.h"
#include "chunks.cuh"
#include "row_list.cuh"

struct Job {
  Route route;
  RowList rows;
  int count;
  int buffer;     // of the children
  bool reversed;  // a right child's rows roughly descend
};

// A warp takes a run of rows, of which a lane has every 32nd.
template <bool kFull, class GoesRight>
INLINE void partition_chunk(const Partition& call, const Job& job, int done, GoesRight goes_right) {
  const int skipped = done + warp_id() * 32 * kEach, in_warp = kFull ? 32 * kEach : greater(lesser(job.count - skipped, 32 * kEach), 0);
  const int own = kFull ? 32 * kEach : in_warp - lane_id();
  const RowList rows = job.rows.from(skipped + lane_id());
  int row[kEach];
#pragma unroll
  for (int k = 0; k < kEach; k++) row[k] = 32 * k < own ? rows[32 * k] : 0;
  u32 rights = 0;
#pragma unroll
  for (int k = 0; k < kEach; k++) rights |= (goes_right(row[k]) & (32 * k < own)) << k;
  const int n_right = warp_sum(__popc(rights));

  int places[2] = {in_warp - n_right, n_right};
  claim(&call.index.span(blockIdx.y, job.route.left), places);
  int* out = worked_out(call.index.buffer(blockIdx.y, job.buffer) + job.rows.first);
  int left = places[0] + lane_id(), right = job.count - 1 - places[1];
#pragma unroll
  for (int k = 0; k < kEach; k++) {
    const bool is_right = rights >> k & 1;
    const u32 lanes = __ballot_sync(kWholeWarp, is_right);
    if (32 * k < own) __stcs(out + u32((is_right ? right : left) - lanes_below(lanes)), row[k]);
    left += 32 - __popc(lanes), right -= __popc(lanes);
  }
}

// Calls `body(job, its place in the table, rows before the chunk)` for the block's chunks. The batch is at most kThreads.
template <class Body>
INLINE void for_chunks(const Partition& call, Body body) {
  __shared__ int turns_before[kThreads];  // in each phase
  __shared__ Job jobs[kThreads];
  const i64 tree = blockIdx.y;
  const u32 phases = call.phases, blocks = gridDim.x - 2 * call.open.batch;
  if (blockIdx.x >= blocks) return call.open.run(Block(), tree, blockIdx.x - blocks);
  int own_turns = 0, turns;
  const int entry = threadIdx.x < call.batch ? call.entries[tree * call.batch + threadIdx.x] : -1;
  if (const int node = call.node_of(tree, entry); node >= 0) {
    const Span span = call.index.span(tree, node);
    jobs[threadIdx.x] = {call.table.route(tree, entry), RowList::of(call.index, tree, node), span.count, !span.buffer, bool(node & 1)};
    own_turns = (u32(ceil_div(span.count, kChunk)) + phases - 1) / phases;
    if (blockIdx.x == 0) call.open_children(tree, entry, node);
  }
  turns_before[threadIdx.x] = block_sum_before(own_turns, turns);
  __syncthreads();
  for (u32 turn = blockIdx.x; turn < phases * turns; turn += blocks) {
    const int phase = turn / turns, place = turn % turns, which = last_at_most(turns_before, call.batch, place);
    const Job& job = jobs[which];
    const u32 chunks = ceil_div(job.count, kChunk), nth = phase * chunks / phases + place - turns_before[which];
    if (nth < (phase + 1) * chunks / phases) body(job, call.table.at(tree, job.route.left / 2), (job.reversed ? chunks - 1 - nth : nth) * kChunk);
  }
}

KERNEL(kThreads, BLOCKS(kAny, 4)) partition(const Partition call) {
  for_chunks(call, [&](const Job& job, i64 at, int done) {
    const Route route = job.route;
    with_reader(call.bins, [&](auto read) {
      partition_chunk<false>(call, job, done, [&](int row) { return goes_right(read(row, route.feature), route, call.table.sets(), at); });
    });
  });
}

// Partitions in the usual case, with half the registers: dense bins of one byte, and no categories.
// A range of bins goes right.
KERNEL(kThreads, BLOCKS(6, 4)) partition_bytes(const Partition call) {
  for_chunks(call, [&](const Job& job, i64, int done) {
    const u8* column = DenseReader<u8>{call.bins}.address(0, job.route.feature);
    const u32 stride = call.bins.row_stride, missing = job.route.flags >> 2, low = lesser<u32>(job.route.threshold, missing);
    const u32 width = missing + !(job.route.flags & 1) - low;
    const auto goes_right = [&](u32 row) { return column[u64(row) * stride] - low < width; };
    if (job.count - done >= kChunk) partition_chunk<true>(call, job, done, goes_right);  // without a test for each row
    else partition_chunk<false>(call, job, done, goes_right);
  });
}
