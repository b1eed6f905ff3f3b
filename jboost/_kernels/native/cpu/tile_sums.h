// Adds some of a job's rows to the cells of one tile.
#pragma once
#include "../histogram.h"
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

  // Straight into the cells of 16 bytes.
  template <class Bin, bool kEveryFeature>
  INLINE void add_wide(int begin, int end) const {
    using Cell = i64 __attribute__((vector_size(16), may_alias));
    const TileSums own = *this;  // stores to a cell could change anything that is not local
    for (int i = begin; i < end; i++) {
      const i64 row = own.fetch_ahead<Bin>(i, end);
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

  // Through counters of half the size, which stay nearer the processor, for as many rows at a time as they can hold.
  INLINE void add_bytes(int begin, int end) const {
    const int worth_a_flush = 64 + 2 * (offsets_[width_] - offsets_[0]) / width_;
    while (4 * needed_ >= 3 * width_ && end - begin >= worth_a_flush) {
      thread_local std::vector<u64> counters(kTile * kStride);
      const int counted = count(begin, end, counters.data());
      flush(counters.data());
      begin += counted;
      if (counted >= worth_a_flush) continue;
      const int stop = begin + lesser(end - begin, 16 * worth_a_flush);  // these rows' pairs are large
      add_wide<u8, false>(begin, stop), begin = stop;
    }
    needed_ == width_ ? add_wide<u8, true>(begin, end) : add_wide<u8, false>(begin, end);
  }

 private:
  static constexpr int kLookAhead = 48;
  static constexpr int kStride = 256 + 8;  // or the features' first bins, often the commonest, would share a set of the cache

  template <class Bin>
  INLINE i64 fetch_ahead(int i, int end) const {
    const i64 ahead = rows_[lesser(i + kLookAhead, end - 1)];
    __builtin_prefetch(static_cast<const Bin*>(bins_) + ahead * kTile), __builtin_prefetch(pairs_ + ahead);
    return rows_[i];
  }

  // A counter is the gradients' sum plus 2^32 times the Hessians'. Stops before either could pass 31 bits, and says
  // how many rows it took.
  INLINE int count(int begin, int end, u64* __restrict counters) const {
    const int width = width_;
    i64 room = 0x7fffffff;
    for (int i = begin; i < end; i++) {
      const i64 row = fetch_ahead<u8>(i, end), grad = i64(pairs_[row].grad), hess = i64(pairs_[row].hess);
      if ((room -= greater(llabs(grad), llabs(hess))) < 0) return i - begin;
      const u64 pair = grad + (u64(hess) << 32);
#pragma GCC unroll 8
      for (int f = 0; f < kTile; f += 4) {
        if (f >= width) break;
        u32 bins;
        memcpy(&bins, static_cast<const u8*>(bins_) + row * kTile + f, 4);
#pragma GCC unroll 4
        for (int k = 0; k < 4; k++) counters[(f + k) * kStride + (bins >> 8 * k & 255)] += pair;
      }
    }
    return end - begin;
  }

  // Leaves the counters at zero.
  INLINE void flush(u64* counters) const {
    for (int nth = 0; nth < needed_; nth++) {
      const int f = features_[nth];
      Sums* __restrict cells = columns_[nth];
      const u64* __restrict own = counters + f * kStride;
      for (int bin = 0, size = offsets_[f + 1] - offsets_[f]; bin < size; bin++) {
        const i64 grad = int(own[bin]);
        cells[bin].grad += grad, cells[bin].hess += i64(own[bin] - grad) >> 32;
      }
    }
    for (int f = 0; f < kTile; f++) std::fill_n(counters + f * kStride, f < width_ ? offsets_[f + 1] - offsets_[f] : 1, 0);
  }

  const void* bins_;
  const Pair* pairs_;
  const int *rows_, *offsets_;
  int width_, needed_ = 0;  // the tile's real features, and those that the tree has drawn
  int features_[kTile];     // those
  Sums* columns_[kTile];    // and their cells
};
