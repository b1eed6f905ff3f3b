// Finds the order in which best-first growth makes its splits.
#include "../best_first.h"

#include "runtime.h"

CPU_KERNEL(best_first, BestFirst) {
  threads.run(call.trees, call.trees * call.length * 30, [&](i64 tree) {
    u64* heap = call.scratch + tree * call.scratch_words;
    i64 size = 0;
    for (i64 rank = 0, entry = 0; rank < call.length; rank++) {
      for (int side = 0; side < 2 && entry >= 0; side++)
        if (const u64 key = call.key(tree, call.child(tree, entry, side), 2 * rank + side))
          heap[size++] = key, std::push_heap(heap, heap + size);
      entry = size ? call.entry_of(tree, heap[0]) : -1;
      if (size) std::pop_heap(heap, heap + size--);
      call.order[tree * call.length + rank] = entry;
    }
  });
}
