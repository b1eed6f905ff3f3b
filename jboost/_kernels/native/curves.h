// Finds the areas under ROC and precision-recall curves. curves.py has the reference, and says what the arrays mean.
#pragma once
#include "common.h"

// The weights of positive and negative rows, in whole units. They are unsigned, so that invalid ones wrap.
struct Point {
  u64 hits, misses;
};

INLINE Point operator+(Point a, Point b) { return {a.hits + b.hits, a.misses + b.misses}; }

// A run of neighbouring places: its weights, and if a step ends in it, the weights up to the last such end.
struct Chunk {
  Point total, last_end;
  u64 has_end;
};

INLINE Chunk operator+(Chunk a, Chunk b) {
  return {a.total + b.total, b.has_end ? a.total + b.last_end : a.last_end, a.has_end | b.has_end};
}

struct Area {
  i64 area;
  Point total;
};

struct CurveAreas {
  const u32* keys;         // [batch, places]
  const float* positives;  // [batch, places]
  const float* negatives;  // [batch, places], or null
  const int* shifts;       // [batch, 2]
  Area* areas;             // [batch]
  Chunk* by_chunk;         // [batch, chunks], scratch
  Chunk* by_group;         // [batch, groups], scratch
  i64 batch, places, chunks, groups, precision_recall;

  INLINE Point units(i64 curve, float positive, float negative) const {
    const auto scale = [&](int which) { return bits_as<float>(u32(shifts[2 * curve + which] + 127) << 23); };
    return {u64(i64(positive * scale(0))), u64(i64(negative * scale(1)))};
  }

  INLINE Point weight(i64 curve, i64 place) const {
    const i64 at = curve * places + place;
    return units(curve, positives[at], negatives ? negatives[at] : 1 - positives[at]);
  }

  INLINE bool ends_step(i64 curve, i64 place) const {
    return place == places - 1 || keys[curve * places + place] != keys[curve * places + place + 1];
  }
};

// Gives each step's share of one curve's area, in units of 2^-61.
class StepArea {
 public:
  INLINE StepArea(const CurveAreas& call, i64 curve, Point total)
      : precision_recall_(call.precision_recall),
        rate_(bits_as<double>(u64(call.shifts[2 * curve] - call.shifts[2 * curve + 1] + 1023ll) << 52)),
        scale_(total.hits && total.misses ? 0x1p61 / total.hits / (precision_recall_ ? 1 : total.misses) : 0) {}

  INLINE u64 operator()(Point from, Point to) const {
    const double hits = i64(from.hits), new_hits = i64(to.hits - from.hits), new_misses = i64(to.misses - from.misses);
    if (!precision_recall_) return i64(new_misses * (hits + new_hits / 2) * scale_);
    if (to.hits == from.hits) return 0;
    const double seen = hits + i64(from.misses) * rate_, added = new_hits + new_misses * rate_, slope = new_hits / added;
    return i64(slope * (new_hits + (seen > 0 ? (hits - seen * slope) * log1p(added / seen) : 0)) * scale_);
  }

 private:
  bool precision_recall_;
  double rate_, scale_;
};
