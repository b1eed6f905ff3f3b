// Sums the histograms of a small table, into slots that are zero. A block sums a piece of one job for only a few features.
// So it gets more rows than it has bins, and adds far fewer numbers to the pool than one that takes a whole tile.
constexpr int kWindow = 256;
#include "counters.cuh"

constexpr int kThreads = 256, kFeatures = 4, kEach = 8, kStride = kThreads / kFeatures, kShortestPiece = 512;

// The bins of a feature that have counters. Any further ones add straight to the pool.
template <class Bin>
constexpr int kCounted = sizeof(Bin) == 1 ? 256 : 1024;

struct Job {
  RowList rows;
  int count, slot;
};

// A thread keeps to one feature. Its counters lie as [bin][gradient or Hessian], kFeatures apart.
template <class Bin>
INLINE void add_rows(RowList rows, int count, const Bin* bins, const Pair* pairs, u32* counters, Sums* cells) {
#pragma unroll 1
  for (int first = threadIdx.x / kFeatures; first < count; first += kEach * kStride) {
    int own_bins[kEach];
    Pair own_pairs[kEach];
#pragma unroll
    for (int k = 0; k < kEach; k++) {
      const i64 row = rows[lesser(first + k * kStride, count - 1)];
      own_bins[k] = bins[row * kTile], own_pairs[k] = pairs[row];
    }
#pragma unroll
    for (int k = 0; k < kEach; k++) {
      if (first + k * kStride >= count) break;
      Sums rest = {0, 0};
      if (const Pair pair = own_pairs[k]; fits_counters(pair) && own_bins[k] < kCounted<Bin>) {
        const int grad = pair.grad, hess = pair.hess;
        u32* counter = counters + own_bins[k] * 2 * kFeatures;
        const u32 old_grad = atomicAdd(counter, u32(grad)), old_hess = atomicAdd(counter + kFeatures, u32(hess));
        if (lifted(old_grad, grad) > room_for(grad)) rest.grad = grad < 0 ? -(1LL << 32) : 1LL << 32;
        if (old_hess > ~u32(hess)) rest.hess = 1LL << 32;
      } else rest = widen(pair);
      if (!is_empty(rest)) atomic_add(cells[own_bins[k]].grad, rest.grad), atomic_add(cells[own_bins[k]].hess, rest.hess);
    }
  }
}

// There are at most kThreads jobs. Any number of blocks take the pieces in turns.
template <class Bin>
INLINE void sum_pieces(const Histogram& call) {
  __shared__ u32 all_counters[2 * kCounted<Bin> * kFeatures];
  __shared__ int pieces_before[kThreads];
  __shared__ Job jobs[kThreads];
  const u32 n_jobs = call.trees * call.batch, groups = ceil_div(call.bins.features(), kFeatures);
  int own_rows = 0, pieces;
  if (const int node = threadIdx.x < n_jobs ? call.nodes[threadIdx.x] : -1; node >= 0) {
    const i64 owner = call.owner(threadIdx.x / u32(call.batch));
    const Job job = {RowList::of(call.index, owner, node), call.index.span(owner, node).count, call.slots[threadIdx.x]};
    jobs[threadIdx.x] = job, own_rows = job.count;
  }
  // Pieces grow until they leave a quarter of the blocks for the jobs' remainders.
  const int most_pieces = greater(3 * gridDim.x / (4 * groups), 1u);
  int length = kShortestPiece;
  if (call.trees * call.bins.rows() > most_pieces * length) length = greater(team_sum(Block(), own_rows) / most_pieces + 1, length);
  pieces_before[threadIdx.x] = block_sum_before((own_rows + length - 1) / length, pieces);
  u32* counters = all_counters + threadIdx.x % kFeatures;
  const int first_line = threadIdx.x / kFeatures, part = first_line % 2;
  for (u32 turn = blockIdx.x; turn < pieces * groups; turn += gridDim.x) {
    for (int line = first_line; line < 2 * kCounted<Bin>; line += kStride) counters[line * kFeatures] = empty_counter(part);
    __syncthreads();
    const int piece = turn / groups, which = last_at_most(pieces_before, n_jobs, piece), tree = which / u32(call.batch);
    const int feature = turn % groups * kFeatures + threadIdx.x % kFeatures, done = (piece - pieces_before[which]) * length;
    const int* offsets = call.offsets + lesser<int>(feature, call.features - 1);
    const int size = call.needs(tree, feature) ? lesser(offsets[1] - offsets[0], kCounted<Bin>) : 0;
    const Job& job = jobs[which];
    Sums* cells = call.pool.slot(tree, job.slot) + offsets[0];
    if (size) {
      const Bin* bins = DenseReader<Bin>{call.bins}.address(0, feature);
      add_rows(job.rows.from(done), lesser(job.count - done, length), bins, call.pairs + tree * call.index.rows, counters, cells);
    }
    __syncthreads();
    for (int line = first_line; line < 2 * size; line += kStride)
      if (const i64 number = number_in(counters[line * kFeatures], part)) atomic_add((&cells->grad)[line], number);
  }
}

KERNEL(kThreads, 4) histogram_small_1(const Histogram call) { sum_pieces<u8>(call); }
KERNEL(kThreads, 4) histogram_small_2(const Histogram call) { sum_pieces<u16>(call); }
