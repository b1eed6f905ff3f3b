// Two selections that would cost XLA a sort or a long loop at every step.
#include "../growing.h"
#include "runtime.h"

CPU_KERNEL(draw_columns, DrawColumns) {
  std::vector<i64> sampled;
  for (i64 node = 0; node < call.nodes; node++) {
    const int count = call.counts[node * kStages + kStages - 1];
    memset(call.drawn + node * call.features, count >= call.features, call.features);
    if (count > 0 && count < call.features) sampled.push_back(node);
  }
  threads.run(sampled.size(), sampled.size() * call.features * 10, [&](i64 task) {
    const i64 node = sampled[task];
    std::vector<u64> columns(call.features);  // a draw above its column
    for (i64 f = 0; f < call.features; f++) columns[f] = f;
    for (i64 stage = node * kStages; stage < (node + 1) * kStages; stage++) {
      const size_t count = call.counts[stage];
      if (count >= columns.size()) continue;
      for (u64& column : columns) column = u64(draw(call.seeds[stage], u32(column))) << 32 | u32(column);
      std::nth_element(columns.begin(), columns.begin() + count, columns.end());
      columns.resize(count);
    }
    for (u64 column : columns) call.drawn[node * call.features + u32(column)] = 1;
  });
}

CPU_KERNEL(best_first, BestFirst) {
  threads.run(call.models, call.models * call.length * 30, [&](i64 model) {
    u64* heap = call.scratch + model * call.scratch_words;
    i64 size = 0;
    for (i64 rank = 0, entry = 0; rank < call.length; rank++) {
      for (int side = 0; side < 2 && entry >= 0; side++)
        if (const u64 key = call.key(model, call.child(model, entry, side), 2 * rank + side))
          heap[size++] = key, std::push_heap(heap, heap + size);
      entry = size ? call.entry_of(model, heap[0]) : -1;
      if (size) std::pop_heap(heap, heap + size--);
      call.order[model * call.length + rank] = entry;
    }
  });
}
