#include <type_traits>

#include "../growing.h"
#include "runtime.h"
#include "sparse_rows.h"

namespace {

constexpr int kChunk = 8192;

struct Task {
  i64 job;
  int begin, length;
};

// Sorts a chunk into two local lists, then claims room for each in the child. Integer sums do not mind which chunk
// gets there first.
template <class Reader>
void partition_chunk(const Partition& call, const Reader read, Task task) {
  const i64 model = task.job / call.batch;
  const Route route = call.jobs[task.job].route();
  const CategorySets sets = call.sets;
  const int* rows = call.index.rows_of(model, call.jobs[task.job].node) + task.begin;
  int lefts[kChunk], rights[kChunk], n_right = 0;
  for (int i = 0; i < task.length; i++) {
    const int row = rows[i];
    if constexpr (std::is_same_v<Reader, SparseBinReader>) prefetch_rows_ahead(read.matrix, rows, i, task.length);
    lefts[i - n_right] = rights[n_right] = row;
    n_right += goes_right(read(row, route.feature), route, sets, task.job);
  }
  const int n_left = task.length - n_right;
  Span &left = call.index.span(model, route.left), &right = call.index.span(model, route.left + 1);
  int* out = call.index.buffer(model, left.buffer);
  std::copy_n(lefts, n_left, out + left.parent_begin + fetch_add(left.count, n_left));
  std::reverse_copy(rights, rights + n_right, out + right.parent_end - fetch_add(right.count, n_right) - n_right);
}

}  // namespace

CPU_KERNEL(partition, Partition) {
  std::vector<Task> tasks;
  i64 rows = 0;
  for (i64 job = 0; job < call.models * call.batch; job++) {
    if (call.jobs[job].node < 0) continue;
    call.open_children(job / call.batch, job);
    const int count = call.index.span(job / call.batch, call.jobs[job].node).count;
    for (int begin = 0; begin < count; begin += kChunk) tasks.push_back({job, begin, lesser(kChunk, count - begin)});
    rows += count;
  }
  with_reader(call.bins, [&](auto read) {
    threads.run(tasks.size(), call.bins.starts ? 16 * rows : rows, [&](i64 task) { partition_chunk(call, read, tasks[task]); });
  });
}
