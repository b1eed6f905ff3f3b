// Keeps the table of splits. A block takes one tree, or one new node of one tree.
#include "../split_table.h"
#include "block.cuh"

KERNEL(256) start_table(const StartTable call) { call.run(Block(), blockIdx.x); }
KERNEL(256) open_nodes(const OpenNodes call) { call.run(Block(), blockIdx.y, blockIdx.x); }
KERNEL(512, 1) append_splits(const AppendSplits call) { call.run(Block(), blockIdx.x); }
KERNEL(512, 1) finish_tree(const FinishTree call) { call.run(Block(), blockIdx.x); }
