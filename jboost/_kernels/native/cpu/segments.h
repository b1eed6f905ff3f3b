// Shares out segments of any lengths among the threads.
#pragma once
#include "runtime.h"

// Calls visit(list, start, stop) once for each run of equal values in starts[lists, length].
template <class Visit>
void for_each_segment(const Threads& threads, const int* starts, i64 lists, i64 length, i64 nanoseconds_per_place,
                      Visit visit) {
  constexpr i64 kChunk = 4096;
  const i64 chunks = ceil_div(length, kChunk);
  threads.run(lists * chunks, lists * length * nanoseconds_per_place, [&](i64 task) {
    const i64 list = task / chunks, end = lesser((task % chunks + 1) * kChunk, length);
    const int* own = starts + list * length;
    // A segment belongs to the chunk that it starts in.
    i64 start = task % chunks * kChunk;
    while (start && start < end && own[start] == own[start - 1]) start++;
    for (i64 stop = start; start < end; start = stop) {
      while (stop < length && own[stop] == own[start]) stop++;
      visit(list, start, stop);
    }
  });
}
