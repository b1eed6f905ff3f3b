// Divides the rows of some nodes between their children.
#include "../partition.h"

#include <type_traits>

#include "runtime.h"
#include "sparse_rows.h"

namespace {

constexpr int kChunk = 8192, kLanes = 8;

struct Task {
  i64 tree;
  int entry, begin, length;
};

// Reading the bins in a pass of their own lets the comparisons run on vectors.
template <class Reader>
INLINE void find_sides(const Partition& call, const Reader read, Task task, const int* rows, u8* is_right) {
  const Route route = call.table.route(task.tree, task.entry);
  const CategorySets sets = call.table.sets().from(call.table.at(task.tree, task.entry));
  const int length = task.length;
  decltype(read(0, 0)) bins[kChunk];
#pragma GCC unroll 8
  for (int i = 0; i < length; i++) {
    if constexpr (std::is_same_v<Reader, SparseBinReader>) prefetch_rows_ahead(read.matrix, rows, i, length);
    bins[i] = read(rows[i], route.feature);
  }
  if (const int missing = route.flags >> 2; route.flags & 2 && missing < length / 2) {
    u8 side_of[kChunk / 2];
    for (int bin = 0; bin <= missing; bin++) side_of[bin] = goes_right(bin, route, sets, 0);
    for (int i = 0; i < length; i++) is_right[i] = side_of[int(bins[i])];
  } else if (route.flags & 2)
    for (int i = 0; i < length; i++) is_right[i] = goes_right(bins[i], route, sets, 0);
  else
    for (int i = 0; i < length; i++) is_right[i] = goes_right(bins[i], route, {nullptr, 0}, 0);
}

using Lanes = int __attribute__((vector_size(kLanes * sizeof(int))));

// For each set of lanes that go right, the order that puts the others first, and these last and reversed.
const struct Shuffles {
  Lanes by_mask[1 << kLanes];

  Shuffles() {
    for (int mask = 0; mask < 1 << kLanes; mask++)
      for (int lane = 0, front = 0, back = kLanes; lane < kLanes; lane++) by_mask[mask][mask >> lane & 1 ? --back : front++] = lane;
  }
} kShuffles;

// Fills `sorted` with the left rows from its front and the right ones from its back, and counts the left. Every row
// is written to both ends and kept at one, so `sorted` has kLanes places to spare.
INLINE int sort_by_side(const int* rows, const u8* is_right, int length, int* sorted) {
  int *front = sorted, *back = sorted + length + kLanes, i = 0;
  for (const int end = has_wide_vectors() ? length - kLanes : -1; i <= end; i += kLanes) {
    u64 flags;
    Lanes lanes;
    memcpy(&flags, is_right + i, kLanes), memcpy(&lanes, rows + i, sizeof lanes);
    const int mask = flags * 0x0102040810204080 >> 56, n_right = __builtin_popcount(mask);  // a bit from each byte
    const Lanes order = kShuffles.by_mask[mask];
#ifdef __clang__  // which has no shuffle by a variable, but makes one of this
    lanes = Lanes{lanes[order[0]], lanes[order[1]], lanes[order[2]], lanes[order[3]],
                  lanes[order[4]], lanes[order[5]], lanes[order[6]], lanes[order[7]]};
#else
    lanes = __builtin_shuffle(lanes, order);
#endif
    memcpy(front, &lanes, sizeof lanes), memcpy(back - kLanes, &lanes, sizeof lanes);
    front += kLanes - n_right, back -= n_right;
  }
  for (; i < length; i++) *front = back[-1] = rows[i], front += 1 - is_right[i], back -= is_right[i];
  return front - sorted;
}

// Sorts a chunk locally, then claims room in each child. Integer sums do not mind which chunk gets there first.
INLINE void partition_chunk(const Partition& call, Task task) {
  const i64 tree = task.tree;
  const int* rows = call.index.rows_of(tree, call.node_of(tree, task.entry)) + task.begin;
  u8 is_right[kChunk];
  int sorted[kChunk + kLanes];
  with_reader(call.bins, [&](auto read) { find_sides(call, read, task, rows, is_right); });
  const int n_left = sort_by_side(rows, is_right, task.length, sorted), n_right = task.length - n_left;
  const int child = 2 * task.entry;
  Span &left = call.index.span(tree, child), &right = call.index.span(tree, child + 1);
  int* out = call.index.buffer(tree, left.buffer);
  std::copy_n(sorted, n_left, out + left.parent_begin + fetch_add(left.count, n_left));
  std::copy_n(sorted + n_left + kLanes, n_right, out + right.parent_end - fetch_add(right.count, n_right) - n_right);
}

}  // namespace

CPU_KERNEL(partition, Partition) {
  std::vector<Task> tasks;
  i64 rows = 0;
  for (i64 job = 0; job < call.trees * call.batch; job++) {
    const int entry = call.entries[job];
    if (entry <= 0) continue;
    const i64 tree = job / call.batch;
    const int node = call.node_of(tree, entry), count = call.index.span(tree, node).count;
    call.open_children(tree, entry, node);
    for (int begin = 0; begin < count; begin += kChunk) tasks.push_back({tree, entry, begin, lesser(kChunk, count - begin)});
    rows += count;
  }
  threads.run(tasks.size(), call.bins.starts ? 16 * rows : rows, [&](i64 task) { vectorized<partition_chunk>(call, tasks[task]); });
}
