// Finds weighted quantiles. It collects each group's rows, and then narrows them down a digit at a time.
#include <memory>
#include <utility>

#include "../quantiles.h"
#include "runtime.h"

namespace {

constexpr int kMaxBits = 11;
constexpr i64 kSortLimit = 16;

struct Item {
  u32 key;
  float weight;
};

INLINE u64 weight_of(Item item) { return u64(i64(item.weight)); }

// Finds both ends of one group's quantile, and overwrites the items. The high end is the low one or the next key above it.
void bracket(const BracketQuantiles& call, i64 list, Item* items, i64 length, u32* ends) {
  u64 total = 0;
  u32 least = kNoKey, most = 0, next_above = kNoKey;
  for (i64 i = 0; i < length; i++)
    total += weight_of(items[i]), least = lesser(least, items[i].key), most = greater(most, items[i].key);
  const u64 reach = call.rank(list, total, 0), exceed = call.rank(list, total, 1);

  u64 before = 0, cells[1 << kMaxBits];
  while (length > kSortLimit && least < most) {
    const int bits = lesser(kMaxBits, 63 - __builtin_clzll(length));
    const int shift = greater(32 - __builtin_clz(most - least) - bits, 0);
    const u32 base = least, last = (most - base) >> shift;
    std::fill_n(cells, last + 1, 0);
    for (i64 i = 0; i < length; i++) cells[(items[i].key - base) >> shift] += weight_of(items[i]);
    u32 digit = 0;
    while (digit < last && before + cells[digit] < reach) before += cells[digit++];
    i64 kept = 0;
    for (i64 i = 0; i < length; i++) {
      const Item item = items[kept] = items[i];
      const u32 own = (item.key - base) >> shift;
      next_above = lesser(next_above, item.key | -u32(own <= digit));
      kept += own == digit;
    }
    length = kept, least = kNoKey, most = 0;
    for (i64 i = 0; i < length; i++) least = lesser(least, items[i].key), most = greater(most, items[i].key);
  }

  if (least < most) std::sort(items, items + length, [](Item a, Item b) { return a.key < b.key; });
  ends[0] = kNoKey, ends[1] = next_above;
  for (i64 i = 0; i < length && before < exceed; i++) {
    if (before < reach) ends[0] = items[i].key;
    before += weight_of(items[i]);
    if (before >= exceed) ends[1] = items[i].key;
  }
}

void bracket_list(const BracketQuantiles call, i64 list, const Threads& threads) {
  const i64 rows = call.rows, groups = call.n_groups, first = list * rows;
  const i64 chunks = std::clamp<i64>(rows / (4 * groups), 1, threads.worth(2 * rows));
  const i64 stride = groups + 16;  // keeps the threads on cache lines of their own
  std::vector<i64> places(chunks * stride), starts(groups + 1);
  auto over_rows = [&](auto visit) {
    threads.run(chunks, 2 * rows, [&](i64 chunk) {
      const BracketQuantiles own = call;  // no store can alias a copy
      i64* own_places = places.data() + chunk * stride;
      for (i64 at = first + rows * chunk / chunks, end = first + rows * (chunk + 1) / chunks; at < end; at++)
        if (const int group = own.group(at); group >= 0) visit(own, at, own_places[group]++);
    });
  };

  over_rows([](const BracketQuantiles&, i64, i64) {});
  for (i64 group = 0, place = 0; group < groups; starts[++group] = place)
    for (i64 chunk = 0; chunk < chunks; chunk++) place += std::exchange(places[chunk * stride + group], place);
  const std::unique_ptr<Item[]> items(new Item[starts[groups]]);
  over_rows([to = items.get()](const BracketQuantiles& own, i64 at, i64 place) {
    to[place] = {own.keys[at], lesser(own.weights[at], 0x1p62f)};
  });

  const i64 tasks = lesser<i64>(groups, 256);
  threads.run(tasks, 3 * rows, [&](i64 task) {
    for (i64 group = task; group < groups; group += tasks)
      bracket(call, list, items.get() + starts[group], starts[group + 1] - starts[group],
              call.ends + 2 * (list * groups + group));
  });
}

}  // namespace

CPU_KERNEL(bracket_quantiles, BracketQuantiles) {
  const i64 nanoseconds = 7 * call.lists * call.rows;
  if (call.lists >= threads.worth(nanoseconds))
    threads.run(call.lists, nanoseconds, [&](i64 list) { bracket_list(call, list, Threads(1, {})); });
  else
    for (i64 list = 0; list < call.lists; list++) bracket_list(call, list, threads);
}
