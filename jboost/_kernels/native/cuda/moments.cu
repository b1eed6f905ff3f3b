// Finds the sums that a linear leaf is fitted from. Grid: row blocks x trees.
#include "../moments.h"
#include "block.cuh"

KERNEL(256) gather_terms(const GatherTerms call) {
  const i64 tree = blockIdx.y, row = i64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (row >= call.rows) return;
  const i64 leaf = call.leaf_of(tree, row);
  const int used = call.terms_of(leaf);
  const float* own = call.matrix.starts ? call.gather(SparseValueReader{call.matrix}, tree, row, leaf, used)
                                        : call.gather(FloatReader(call.matrix), tree, row, leaf, used);
  if (!own) return;
  atomicAdd(call.counts + leaf, 1);
  int* largest = call.largest + leaf * (2 + call.terms);
  for (int i = 0; i < 2 + used; i++)
    if (const int bits = bits_as<int>(fabsf(own[i])); bits > largest[i]) atomicMax(largest + i, bits);  // few rows set a record
}

// A warp takes a row, and a lane one of its products.
KERNEL(256) sum_products(const SumProducts call) {
  const i64 tree = blockIdx.y, warps = blockDim.x / 32;
  for (i64 row = blockIdx.x * warps + warp_id(); row < call.rows; row += gridDim.x * warps) {
    const float* own = call.columns_of(tree, row);
    if (own[0] == 0 && own[1] == 0) continue;
    const i64 leaf = call.leaf_of(tree, row);
    const int length = 1 + call.terms_of(leaf);
    const auto z = [&](int i) { return i ? call.scaled(own, leaf, 1 + i) : 1.; };
    for (int product = lane_id(); product < (length + 1) * length; product += 32) {
      const int i = product / length, j = product % length;
      if (j > i) continue;
      const double factor = call.unit(leaf) * (i < length ? call.scaled(own, leaf, 1) * z(i) : call.scaled(own, leaf, 0));
      atomic_add(call.sums[(leaf * (call.terms + 2) + (i < length ? i : call.terms + 1)) * call.width + j], i64(factor * z(j)));
    }
  }
}
