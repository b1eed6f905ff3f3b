// A stable radix sort along the last axis. XLA's own CPU sort is many times slower.
#include "../sort.h"

#include "radix_sort.h"
#include "segments.h"

namespace {

constexpr i64 kInsertionLimit = 48, kCountingLimit = 160;

void insertion_sort(u64* items, i64 length) {
  for (i64 i = 1; i < length; i++)
    for (i64 j = i; j && items[j - 1] >> 32 > items[j] >> 32; j--) std::swap(items[j - 1], items[j]);
}

// Ranks each key by counting those that go before it. That is quadratic, but has no branches, so short lists gain.
INLINE void order_by_counting(const u32* keys, int length, int first, int* order) {
  int padded[kCountingLimit];
  const int whole_vectors = (length + 15) & ~15;
  for (int i = 0; i < whole_vectors; i++) padded[i] = (i < length ? keys[i] : ~0u) ^ 0x80000000u;
  for (int i = 0; i < length; i++) {
    int rank = 0;
    for (int j = 0; j < whole_vectors; j++) rank += (padded[j] < padded[i]) | ((padded[j] == padded[i]) & (j < i));
    order[rank] = first + i;
  }
}

}  // namespace

CPU_KERNEL(sort, Sort) {
  const i64 lists_per_task = ceil_div(4096, call.length);
  threads.run(ceil_div(call.batch, lists_per_task), call.batch * call.length * 6, [&](i64 task) {
    std::vector<u64> buffers(2 * call.length);
    for (i64 list = task * lists_per_task; list < lesser((task + 1) * lists_per_task, call.batch); list++) {
      const i64 first = list * call.length;
      u64* items = buffers.data();
      for (i64 i = 0; i < call.length; i++) items[i] = u64(call.keys[first + i]) << 32 | u32(call.payload[first + i]);
      if (call.length <= kInsertionLimit) insertion_sort(items, call.length);
      else items = radix_sort(items, items + call.length, call.length);
      for (i64 i = 0; i < call.length; i++)
        call.sorted_keys[first + i] = items[i] >> 32, call.sorted_payload[first + i] = u32(items[i]);
    }
  });
}

CPU_KERNEL(sort_segments, SortSegments) {
  for_each_segment(threads, call.start, call.batch, call.length, 20, [&](i64 list, i64 start, i64 stop) {
    const i64 first = list * call.length + start, length = stop - start;
    if (length <= kCountingLimit) return vectorized<order_by_counting>(call.keys + first, length, start, call.order + first);
    std::vector<u64> buffers(2 * length);
    for (i64 i = 0; i < length; i++) buffers[i] = u64(call.keys[first + i]) << 32 | (start + i);
    const u64* items = radix_sort(buffers.data(), buffers.data() + length, length);
    for (i64 i = 0; i < length; i++) call.order[first + i] = int(items[i]);
  });
}
