// Divides the rows into chunks, of which a block takes one at a time.
#pragma once
#include "block.cuh"

constexpr int kThreads = 256, kEach = 8, kChunk = kThreads * kEach;

// Returns the first of a lane's places in a chunk. The others follow 32 apart, so each warp keeps a run of rows in order.
INLINE int place_in_chunk() { return warp_id() * 32 * kEach + lane_id(); }
