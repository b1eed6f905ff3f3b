// Adds some of a job's rows to the cells of one tile.
#pragma once
#include <algorithm>
#include <memory>

#include "../histogram.h"
#include "counters.h"
#include "runtime.h"

// The features of one tile: neighbours in the table, or those of a tree's own copy of the columns that it has drawn.
struct TileFeatures {
  const int* drawn;  // or null
  int first, width, end;

  INLINE TileFeatures(const Histogram& call, i64 job, i64 tile)
      : drawn(call.sample.tiles_used() ? call.sample.features_of(call.owner(job / call.batch), tile) : nullptr) {
    if (drawn) width = std::count_if(drawn, drawn + kTile, [](int f) { return f >= 0; }), first = greater(drawn[0], 0);
    else first = tile * kTile, width = lesser<i64>(call.bins.features() - first, kTile);
    end = width ? (*this)[width - 1] + 1 : first;
  }

  INLINE int operator[](int lane) const { return drawn ? drawn[lane] : first + lane; }
};

class TileSums {
 public:
  // `cells` begins at the tile's first feature.
  INLINE TileSums(const Histogram& call, i64 job, i64 tile, Sums* cells) {
    const i64 tree = job / call.batch;
    const TileFeatures own(call, job, tile);
    bins_ = own.drawn ? call.sample.tile(call.owner(tree), tile, call.index.rows)
                      : static_cast<const u8*>(call.bins.data) + tile * call.bins.tile_stride * call.bins.item_size;
    pairs_ = call.pairs + tree * call.index.rows, rows_ = call.index.rows_of(call.owner(tree), call.nodes[job]);
    width_ = own.width;
    for (int f = 0; f < width_; f++) {
      const int* offsets = call.offsets + own[f];
      n_bins_[f] = offsets[1] - offsets[0], all_bins_ += n_bins_[f], most_bins_ = greater(most_bins_, n_bins_[f]);
      if (call.needs(tree, own[f])) features_[needed_] = f, columns_[needed_++] = cells + (offsets[0] - call.offsets[own.first]);
    }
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

  // Adds rows through the counters, if there are enough rows to repay emptying them.
  template <class Bin>
  INLINE void add(int begin, int end) const {
    if (!needed_) return;
    const bool suits_counters = 4 * needed_ >= 3 * width_ && most_bins_ <= Counters<Bin>::kMostBins;
    if (suits_counters && end - begin >= 64 + 2 * all_bins_ / width_) return add_counted<Bin>(begin, end);
    needed_ == width_ ? add_wide<Bin, true>(begin, end) : add_wide<Bin, false>(begin, end);
  }

 private:
  static constexpr int kLookAhead = 48;

  template <class Bin>
  INLINE void prefetch(i64 row) const {
    __builtin_prefetch(static_cast<const Bin*>(bins_) + row * kTile), __builtin_prefetch(pairs_ + row);
  }

  template <class Bin>
  INLINE void add_counted(int begin, int end) const {
    thread_local const auto scratch = std::make_unique<std::pair<RowBlock<Bin>, Counters<Bin>>>();
    RowBlock<Bin>& block = scratch->first;
    Counters<Bin>& counters = scratch->second;
    for (int room = Counters<Bin>::kCapacity, stop; begin < end; begin = stop) {
      stop = begin + lesser(end - begin, RowBlock<Bin>::kRows);
      gather(begin, stop, block);
      const float reach = block.reach();
      if (reach >= Counters<Bin>::kCapacity) {
        add_wide<Bin, false>(begin, stop);
        continue;
      }
      if (int(reach) > room) room = make_room(counters, int(reach));
      room -= int(reach), block.pack(), count(block, counters, stop, end);
    }
    for (int nth = 0; nth < needed_; nth++) counters.flush(features_[nth], n_bins_[features_[nth]], columns_[nth]);
    for (int f = 0, nth = 0; f < width_; f++)
      if (nth < needed_ && features_[nth] == f) nth++;
      else counters.clear(f, n_bins_[f]);  // counted along with its neighbours
  }

  template <class Bin>
  INLINE void gather(int begin, int end, RowBlock<Bin>& block) const {
    const Bin* bins = static_cast<const Bin*>(bins_);
    const Pair* pairs = pairs_;
    const int* rows = rows_ + begin;
    block.size = end - begin;
    for (int i = 0; i < end - begin; i++) {
      const i64 row = rows[i];
      memcpy(block.bins[i], bins + row * kTile, sizeof block.bins[i]), block.pairs[i] = pairs[row];
    }
  }

  // Counts a block of rows, and meanwhile fetches the next block, from `ahead` on, at an even pace.
  template <class Bin>
  INLINE void count(const RowBlock<Bin>& block, Counters<Bin>& counters, i64 ahead, i64 end) const {
    const TileSums own = *this;
    counters.add(block, width_, [&] { own.prefetch<Bin>(own.rows_[lesser(ahead++, end - 1)]); });
  }

  // Flushes the features whose counters lack room. Rows spread over the bins, so most counters are far from full, and to
  // look is cheaper than to flush.
  template <class Bin>
  INLINE int make_room(Counters<Bin>& counters, int needed) const {
    const int most_kept = lesser(Counters<Bin>::kCapacity / 4, Counters<Bin>::kCapacity - needed);
    int fullest = 0;
    for (int nth = 0; nth < needed_; nth++) {
      const int f = features_[nth], peak = counters.peak(f, n_bins_[f]);
      if (peak > most_kept) counters.flush(f, n_bins_[f], columns_[nth]);
      else fullest = greater(fullest, peak);
    }
    return Counters<Bin>::kCapacity - fullest;
  }

  const void* bins_;
  const Pair* pairs_;
  const int* rows_;
  int n_bins_[kTile], all_bins_ = 0, most_bins_ = 0;
  int width_, needed_ = 0;  // the tile's real features, and those that the tree has drawn
  int features_[kTile];     // the features that the tree has drawn
  Sums* columns_[kTile];    // the cells of those features
};
