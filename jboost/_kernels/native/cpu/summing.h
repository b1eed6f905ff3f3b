// Adds up the leaves that rows reach, both for XLA and for a forest that was prepared once.
#pragma once
#include "bands.h"

// Whether bands can walk this forest on so many features, and repay writing a key for each.
inline bool suits_bands(const SumLeaves& call) {
  return call.forest.nodes < 1 << 24 && call.matrix.features() < lesser<i64>(16 * call.models * call.groups * call.trees_used(0), 1 << 16);
}

// Writes the sums of the real rows. Many dense rows of floats go by `bands`, unless that is null.
void add_up_leaves(const SumLeaves& call, const BandForest* bands, const Threads& threads);
