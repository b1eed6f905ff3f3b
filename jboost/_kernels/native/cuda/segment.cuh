// The rows of one histogram job that one block sums.
#pragma once
#include "row_list.cuh"

constexpr int kRun = 32;  // rows that lie side by side in a list, and go to one block

// At each turn, the blocks that are at work on the job take its next runs. So all blocks pass through the table
// together, and what one fetches for its rows is in the cache for the others'.
template <class Bin>
struct Segment {
  const Bin* tile;
  const Pair* pairs;
  RowList rows;
  int count;                  // all of the job's rows
  u32 begin, end;             // the block's places: a run for each of its turns. The last few may hold no row.
  int blocks_before, blocks;  // among the job's, where its last does not count
  int joins, leaves;          // the turns at which its first block begins it, and its last is done
  int reversed;               // a right child's rows roughly descend

  // Returns the row at one of the block's places, or a negative number if there is none.
  INLINE int row(u32 place) const {
    const int turn = place / kRun;
    const int run = blocks * turn + lesser(leaves, turn) - lesser(joins, turn) + blocks_before - (joins > turn);
    const u32 nth = u32(run) * kRun + place % kRun;
    return place < end && nth < count ? rows[reversed ? count - 1 - nth : nth] : -1;
  }
};
