// Divides the rows of some nodes between their children. grower/partition.py has the reference.
#pragma once
#include "split_table.h"

struct Partition {
  Matrix bins;
  SplitTable table;    // [trees]
  const int* entries;  // [trees, batch], negative for no job
  RowIndex index;      // [trees]
  i64 trees, batch;
  i64 phases;          // on a GPU, the jobs go through the table side by side in this many parts, and so share the cache
  OpenNodes open;      // on a GPU, work for further blocks to do meanwhile, unless its batch is 0

  // Returns the node whose rows an entry divides. It is negative for no job, and for the entry above the root.
  INLINE int node_of(i64 tree, int entry) const { return entry < 0 ? -1 : table.node[table.at(tree, entry)]; }

  INLINE void open_children(i64 tree, int entry, int node) const {
    const Span& parent = index.span(tree, node);
    const int begin = index.begin(tree, node);
    for (int side = 0; side < 2; side++) {
      Span& child = index.span(tree, 2 * entry + side);
      child.parent_begin = begin, child.parent_end = begin + parent.count, child.buffer = !parent.buffer;
    }
  }
};
