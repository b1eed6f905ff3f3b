// Adds some of a job's rows to the cells of one tile.
#pragma once
#include <memory>

#include "../histogram.h"
#include "counters.h"
#include "runtime.h"

class TileSums {
 public:
  // `cells` begins at the tile's first feature.
  INLINE TileSums(const Histogram& call, i64 job, i64 tile, Sums* cells)
      : width_(lesser<i64>(call.bins.features() - tile * kTile, kTile)) {
    const i64 tree = job / call.batch;
    bins_ = static_cast<const u8*>(call.bins.data) + tile * call.bins.tile_stride * call.bins.item_size;
    pairs_ = call.pairs + tree * call.index.rows, rows_ = call.index.rows_of(call.owner(tree), call.nodes[job]);
    offsets_ = call.offsets + tile * kTile;
    for (int f = 0; f < width_; f++)
      if (call.needs(tree, tile * kTile + f)) features_[needed_] = f, columns_[needed_++] = cells + (offsets_[f] - offsets_[0]);
  }

  // Adds rows straight into the cells of 16 bytes.
  template <class Bin, bool kEveryFeature>
  INLINE void add_wide(int begin, int end) const {
    const TileSums own = *this;  // stores to a cell could change anything that is not local
    for (int i = begin; i < end; i++) {
      own.prefetch<Bin>(own.rows_[lesser(i + kLookAhead, end - 1)]);
      const i64 row = own.rows_[i];
      const Bin* bins = static_cast<const Bin*>(own.bins_) + row * kTile;
      const Cell pair = {i64(own.pairs_[row].grad), i64(own.pairs_[row].hess)};
      const auto cell = [&](int f) { return reinterpret_cast<Cell*>(own.columns_[f] + bins[kEveryFeature ? f : own.features_[f]]); };
      int f = 0;
      for (; f + 4 <= own.needed_; f += 4) {
        Cell *a = cell(f), *b = cell(f + 1), *c = cell(f + 2), *d = cell(f + 3);
        *a += pair, *b += pair, *c += pair, *d += pair;
      }
      for (; f < own.needed_; f++) *cell(f) += pair;
    }
  }

  // Adds rows of bytes through the counters, if there are enough rows to repay emptying them.
  INLINE void add_bytes(int begin, int end) const {
    const int worth_a_flush = 64 + 2 * (offsets_[width_] - offsets_[0]) / width_;
    if (4 * needed_ >= 3 * width_ && end - begin >= worth_a_flush) return add_counted(begin, end);
    needed_ == width_ ? add_wide<u8, true>(begin, end) : add_wide<u8, false>(begin, end);
  }

 private:
  static constexpr int kLookAhead = 48;

  template <class Bin>
  INLINE void prefetch(i64 row) const {
    __builtin_prefetch(static_cast<const Bin*>(bins_) + row * kTile), __builtin_prefetch(pairs_ + row);
  }

  INLINE int bins_of(int f) const { return offsets_[f + 1] - offsets_[f]; }

  INLINE void add_counted(int begin, int end) const {
    thread_local const auto scratch = std::make_unique<std::pair<RowBlock, Counters>>();
    RowBlock& block = scratch->first;
    Counters& counters = scratch->second;
    for (int room = Counters::kCapacity, stop; begin < end; begin = stop) {
      stop = begin + lesser(end - begin, RowBlock::kRows);
      gather(begin, stop, block);
      const float reach = block.reach();
      if (reach >= Counters::kCapacity) {
        add_wide<u8, false>(begin, stop);
        continue;
      }
      if (int(reach) > room) room = make_room(counters, int(reach));
      room -= int(reach), block.pack(), count(block, counters, stop, end);
    }
    for (int nth = 0; nth < needed_; nth++) counters.flush(features_[nth], bins_of(features_[nth]), columns_[nth]);
    for (int f = 0, nth = 0; f < width_; f++)
      if (nth < needed_ && features_[nth] == f) nth++;
      else counters.clear(f, bins_of(f));  // counted along with its neighbours
  }

  INLINE void gather(int begin, int end, RowBlock& block) const {
    const u8* bins = static_cast<const u8*>(bins_);
    const Pair* pairs = pairs_;
    const int* rows = rows_ + begin;
    block.size = end - begin;
    for (int i = 0; i < end - begin; i++) {
      const i64 row = rows[i];
      memcpy(block.bins[i], bins + row * kTile, kTile), block.pairs[i] = pairs[row];
    }
  }

  // Counts a block of rows, and meanwhile fetches the next block, from `ahead` on, at an even pace.
  INLINE void count(const RowBlock& block, Counters& counters, i64 ahead, i64 end) const {
    const TileSums own = *this;
    counters.add(block, width_, [&] { own.prefetch<u8>(own.rows_[lesser(ahead++, end - 1)]); });
  }

  // Flushes the features whose counters lack room. Rows spread over the bins, so most counters are far from full, and to
  // look is cheaper than to flush.
  INLINE int make_room(Counters& counters, int needed) const {
    const int most_kept = lesser(Counters::kCapacity / 4, Counters::kCapacity - needed);
    int fullest = 0;
    for (int nth = 0; nth < needed_; nth++) {
      const int f = features_[nth], peak = counters.peak(f, bins_of(f));
      if (peak > most_kept) counters.flush(f, bins_of(f), columns_[nth]);
      else fullest = greater(fullest, peak);
    }
    return Counters::kCapacity - fullest;
  }

  const void* bins_;
  const Pair* pairs_;
  const int *rows_, *offsets_;
  int width_, needed_ = 0;  // the tile's real features, and those that the tree has drawn
  int features_[kTile];     // the features that the tree has drawn
  Sums* columns_[kTile];    // the cells of those features
};
