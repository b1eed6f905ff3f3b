// Reads scattered rows of a sparse table without waiting for memory.
#pragma once
#include "../matrix.h"

// Prefetches for a loop that is at rows[i]. Finding a row's entries takes two loads, so the first begins twice as early.
INLINE void prefetch_rows_ahead(const Matrix& matrix, const int* rows, int i, int length) {
  constexpr int kAhead = 8, kKeysInLine = 16, kLines = 4;
  __builtin_prefetch(matrix.starts + rows[lesser(i + 2 * kAhead, length - 1)]);
  const int* start = matrix.starts + rows[lesser(i + kAhead, length - 1)];
  for (int line = 0; line < kLines; line++)
    __builtin_prefetch(matrix.keys + start[0] + lesser(line * kKeysInLine, start[1] - start[0]));
}
