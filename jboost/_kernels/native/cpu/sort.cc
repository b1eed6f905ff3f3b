// A stable radix sort along the last axis. XLA's own CPU sort is many times slower.
#include "runtime.h"

namespace {

struct Sort {
  const u32 *keys, *payload;  // [batch, length]
  u32 *sorted_keys, *sorted_payload;
  i64 batch, length;
};

constexpr int kDigits = 4;
constexpr i64 kInsertionLimit = 48;

// An item is a key above its payload.
INLINE int digit(u64 item, int which) { return item >> (32 + 8 * which) & 255; }

void insertion_sort(u64* items, i64 length) {
  for (i64 i = 1; i < length; i++)
    for (i64 j = i; j && items[j - 1] >> 32 > items[j] >> 32; j--) std::swap(items[j - 1], items[j]);
}

// Returns whichever buffer holds the result.
u64* radix_sort(u64* items, u64* spare, i64 length) {
  u32 counts[kDigits][256] = {};
  for (i64 i = 0; i < length; i++)
    for (int d = 0; d < kDigits; d++) counts[d][digit(items[i], d)]++;
  for (int d = 0; d < kDigits; d++) {
    if (counts[d][digit(items[0], d)] == length) continue;
    u32 next[256], total = 0;
    for (int value = 0; value < 256; value++) next[value] = total, total += counts[d][value];
    for (i64 i = 0; i < length; i++) spare[next[digit(items[i], d)]++] = items[i];
    std::swap(items, spare);
  }
  return items;
}

}  // namespace

CPU_KERNEL(sort, Sort) {
  const i64 lists_per_task = ceil_div(4096, call.length);
  threads.run(ceil_div(call.batch, lists_per_task), call.batch * call.length * 6, [&](i64 task) {
    std::vector<u64> buffers(2 * call.length);
    for (i64 list = task * lists_per_task; list < lesser((task + 1) * lists_per_task, call.batch); list++) {
      const i64 first = list * call.length;
      u64* items = buffers.data();
      for (i64 i = 0; i < call.length; i++) items[i] = u64(call.keys[first + i]) << 32 | call.payload[first + i];
      if (call.length <= kInsertionLimit) insertion_sort(items, call.length);
      else items = radix_sort(items, items + call.length, call.length);
      for (i64 i = 0; i < call.length; i++)
        call.sorted_keys[first + i] = items[i] >> 32, call.sorted_payload[first + i] = u32(items[i]);
    }
  });
}
