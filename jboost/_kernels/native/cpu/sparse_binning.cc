// Finds the cuts and the bins of sparse tables. sparse_binning.py has the reference.
#include <memory>
#include <utility>

#include "../sparse_binning.h"
#include "runtime.h"

namespace {

struct Item {
  u32 key;  // the value's ordered bits
  int weight;
};

u32 key_of(float x) { return x != x ? kNoValue : ordered_bits(canonical(x)); }
u32 bits_of(u32 key) { return key >> 31 ? key & 0x7fffffffu : ~key; }

// Every column's entries side by side, with one spare place after them.
struct ByColumn {
  std::vector<i64> begin;
  std::unique_ptr<Item[]> items;
};

ByColumn transpose(const SparseCuts& call, const Threads& threads) {
  const Matrix& table = call.table;
  const i64 entries = table.starts[table.rows()], features = call.features;
  const i64 blocks = lesser<i64>(threads.worth(entries * 8), entries / features + 1);
  const auto first_row = [&](i64 block) { return block * table.rows() / blocks; };
  std::vector<i64> next(blocks * features);
  threads.run(blocks, entries * 2, [&](i64 block) {
    for (int at = table.starts[first_row(block)], end = table.starts[first_row(block + 1)]; at < end; at++)
      next[block * features + table.keys[at]]++;
  });
  ByColumn columns = {std::vector<i64>(features + 1), std::unique_ptr<Item[]>(new Item[entries + features])};
  for (i64 f = 0, place = 0; f < features; columns.begin[++f] = ++place)
    for (i64 block = 0; block < blocks; block++) place += std::exchange(next[block * features + f], place);
  threads.run(blocks, entries * 8, [&](i64 block) {
    const float* values = static_cast<const float*>(table.data);
    for (i64 row = first_row(block); row < first_row(block + 1); row++)
      for (int at = table.starts[row]; at < table.starts[row + 1]; at++)
        columns.items[next[block * features + table.keys[at]]++] = {key_of(values[at]), call.weights[row]};
  });
  return columns;
}

// Drops what places no cut, and merges most repeats of frequent values, which spares the sorts. Returns the new end.
Item* condense(Item* begin, Item* end) {
  Item *recent[64] = {}, *out = begin;
  for (const Item* item = begin; item < end; item++) {
    if (item->weight < 0 || item->key == kNoValue) continue;
    Item*& known = recent[mix(item->key) % std::size(recent)];
    if (known && known->key == item->key) known->weight += item->weight;
    else *(known = out++) = *item;
  }
  return out;
}

class Cutter {
 public:
  // Puts the cuts, ascending, in the place of the first items, and returns their number.
  int cut(Item* begin, Item* end, size_t max_cuts, size_t max_bin) {
    const int total = take_sample(begin, end), step = total / int(max_cuts + 1);
    listed_.clear();
    if (sample_.size() <= max_cuts + 1) list_by_hash(begin, end, max_bin);
    u32 lowest = sample_.empty() ? kNoValue : sample_[0].key;
    for (const u64 entry : listed_) lowest = lesser(lowest, u32(entry));

    cuts_.clear();
    int before = 0, reached = 0;
    for (const Item item : sample_) {
      const int now = step ? lesser<int>((before + item.weight / 2) / step, max_cuts) : max_cuts;
      if (now > reached && item.key > lowest) cuts_.push_back(item.key);
      before += item.weight, reached = now;
    }
    const size_t quantiles = cuts_.size();
    for (const u64 entry : listed_)
      if (const u32 key = entry; cuts_.size() < max_cuts && key > lowest &&
                                 !std::binary_search(cuts_.begin(), cuts_.begin() + quantiles, key))
        cuts_.push_back(key);
    std::sort(cuts_.begin(), cuts_.end());
    for (const u32 key : cuts_) begin++->key = key;
    return cuts_.size();
  }

 private:
  // Keeps the sample's distinct values, ascending, and returns its weight.
  int take_sample(const Item* begin, const Item* end) {
    sample_.clear();
    std::copy_if(begin, end, std::back_inserter(sample_), [](Item item) { return item.weight > 0; });
    std::sort(sample_.begin(), sample_.end(), [](Item a, Item b) { return a.key < b.key; });
    int total = 0;
    size_t size = 0;
    for (const Item item : sample_) {
      total += item.weight;
      if (size && sample_[size - 1].key == item.key) sample_[size - 1].weight += item.weight;
      else sample_[size++] = item;
    }
    sample_.resize(size);
    return total;
  }

  void list_by_hash(const Item* begin, const Item* end, size_t most) {
    for (; begin < end; begin++) listed_.push_back(u64(~mix(~bits_of(begin->key))) << 32 | begin->key);
    std::sort(listed_.begin(), listed_.end());
    listed_.resize(lesser<size_t>(std::unique(listed_.begin(), listed_.end()) - listed_.begin(), most));
  }

  std::vector<Item> sample_;
  std::vector<u64> listed_;  // a hash above its key
  std::vector<u32> cuts_;
};

}  // namespace

CPU_KERNEL(sparse_cuts, SparseCuts) {
  constexpr i64 kColumnsAtOnce = 16;
  const i64 rows = call.table.rows();
  i64 counted_rows = 0, total_weight = 0;
  for (i64 row = 0; row < rows; row++) counted_rows += call.weights[row] >= 0, total_weight += greater(call.weights[row], 0);
  const ByColumn columns = transpose(call, threads);

  threads.run(ceil_div(call.features, kColumnsAtOnce), columns.begin.back() * 8, [&](i64 task) {
    Cutter cutter;
    for (i64 f = task * kColumnsAtOnce; f < lesser((task + 1) * kColumnsAtOnce, call.features); f++) {
      Item *begin = &columns.items[columns.begin[f]], *absent = &columns.items[columns.begin[f + 1] - 1];
      const u32 absent_key = key_of(static_cast<const float*>(call.table.absent)[f]);
      bool has_missing = absent - begin < rows && absent_key == kNoValue;
      i64 counted = counted_rows, weight = total_weight;
      for (const Item* item = begin; item < absent; item++)
        has_missing |= item->key == kNoValue, counted -= item->weight >= 0, weight -= greater(item->weight, 0);
      *absent = {absent_key, counted ? int(weight) : -1};
      const i64 max_cuts = call.max_bin - 1 - has_missing;
      call.n_bins[f] = call.n_categories[f] ? call.n_categories[f] : 1 + cutter.cut(begin, condense(begin, absent + 1), max_cuts, call.max_bin);
      call.offsets[f + 1] = call.n_bins[f] + has_missing;
    }
  });

  std::fill_n(call.edges, call.cells, infinity());
  call.offsets[0] = 0;
  for (i64 f = 0; f < call.features; f++) {
    float* edges = call.edges + call.offsets[f];
    edges[0] = -infinity();
    for (int bin = 1; bin < call.n_bins[f]; bin++)
      edges[bin] = call.n_categories[f] ? bin : bits_as<float>(bits_of(columns.items[columns.begin[f] + bin - 1].key));
    call.offsets[f + 1] += call.offsets[f];
  }
}

CPU_KERNEL(assign_cells, AssignCells) {
  constexpr i64 kBlock = 1 << 16;
  threads.run(ceil_div(call.entries, kBlock), call.entries * 8, [&](i64 block) {
    for (i64 entry = block * kBlock; entry < lesser((block + 1) * kBlock, call.entries); entry++) call.assign(entry);
  });
}
