// Finds the Shapley values of one tree in one depth-first pass, for C++ and CUDA. shapley.py has the mathematics.
// No node has two parents, and no tree that is given passes is deeper than it says.
#pragma once
#include "walking.h"

constexpr int kPoints = 4;    // of the quadrature, in one pass over a tree
constexpr int kAbreast = 32;  // rows that lie side by side

struct alignas(16) Odds {
  float right_share;  // of the node's cover
  float own_share;    // the product of the shares of the splits above that test the same feature
  int earlier;        // 2 * the depth of the nearest of those, + 1 if the path goes right there; or negative
  float value;        // at a leaf
};

struct Plan {
  int depth, first_pass, passes;
};

struct alignas(16) Pass {
  float known[kPoints], unknown[kPoints], weight[kPoints];
};

// A split on the path from the root to the current node.
template <int kRows>
struct alignas(16) Frame {
  float right[kPoints][kRows];  // the probability of going right
  float slope[kPoints][kRows];  // its derivative, times the probability of getting here and the point's weight
  float other[kPoints][kRows];  // the probability of getting to the right child, and later the left child's mean
  int follows[kRows];           // bit 0 or 1: the row goes left or right, and took the path at this feature's splits
  int node, left, feature;
};

struct Shapley {
  const int* size;     // the numbers of rows and features that are not padding
  const float* table;  // [blocks, features, 32]
  Forest forest;       // its trees are ordered by forest
  const Odds* odds;    // [forests, trees, nodes]
  const Plan* plans;   // [forests, trees]
  const Pass* passes;
  const int* deepest;  // the greatest depth of any tree, and at least 1
  i64* sums;           // [forests, blocks, features, 32], zeroed
  void* spare;         // [spare_frames, 16] of int: the frames of the GPU's deep trees
  i64 spare_frames, forests, trees, blocks, features;

  INLINE i64 blocks_in_use() const { return ceil_div(size[0], kAbreast); }
};

INLINE float reciprocal(float x) {
#ifdef __CUDACC__
  return __fdividef(1.f, x);
#else
  return 1.f / x;
#endif
}

// Fills in a frame, and takes `reach` on to the left child.
template <int kRows>
INLINE void enter(Frame<kRows>& frame, const int (&follows)[kRows], const Odds odds, const Pass& pass,
                  float (&reach)[kPoints][kRows]) {
  for (int q = 0; q < kPoints; q++) {
    const float unknown = odds.own_share * pass.unknown[q], inverse = reciprocal(unknown + pass.known[q]);
    const float trust = pass.known[q] * inverse, slope = odds.own_share * inverse * inverse * pass.weight[q];
    for (int i = 0; i < kRows; i++) {
      const float pull = follows[i] ? float(follows[i] >> 1) - odds.right_share : 0.f;
      const float right = odds.right_share + trust * pull, here = reach[q][i], there = here * right;
      frame.right[q][i] = right;
      frame.slope[q][i] = here * pull * slope;
      frame.other[q][i] = there;
      reach[q][i] = here - there;
    }
  }
}

// Calls add(feature, parts) at each split, with what it adds to that feature for the rows that begin at `rows`.
// `frames[depth]` is room for a frame.
template <int kRows, class Frames, class Add>
INLINE void explain(const Forest tree, const Odds* odds, const Pass pass, const float* rows, Frames frames, Add add) {
  float carried[kPoints][kRows];  // going down, the probability of getting to the node; going up, its mean
  for (int q = 0; q < kPoints; q++)
    for (int i = 0; i < kRows; i++) carried[q][i] = 1;
  for (int node = 0, depth = 0;; node++) {
    for (Route route = tree.routes[node]; route.left >= 0; route = tree.routes[node = route.left]) {
      const Odds own = odds[node];
      const float* x = rows + i64(route.feature) * kAbreast;
      int follows[kRows];
      if (route.flags & 2)
        for (int i = 0; i < kRows; i++) follows[i] = 1 + goes_right(x[i], route, tree.sets, node);
      else
        for (int i = 0; i < kRows; i++) follows[i] = 1 + goes_right(x[i], route, {}, node);
      if (own.earlier >= 0) {
        const Frame<kRows>& earlier = frames[own.earlier / 2];
        for (int i = 0; i < kRows; i++) follows[i] *= earlier.follows[i] == 1 + own.earlier % 2;
      }
      Frame<kRows>& frame = frames[depth++];
      frame.node = node, frame.left = route.left, frame.feature = route.feature;
      for (int i = 0; i < kRows; i++) frame.follows[i] = follows[i];
      enter(frame, follows, own, pass, carried);
    }

    const float value = odds[node].value;
    for (int q = 0; q < kPoints; q++)
      for (int i = 0; i < kRows; i++) carried[q][i] = value;
    for (; depth && node != frames[depth - 1].left; node = frames[--depth].node) {
      const Frame<kRows>& frame = frames[depth - 1];
      float parts[kRows] = {};
      for (int q = 0; q < kPoints; q++)
        for (int i = 0; i < kRows; i++) {
          const float step = carried[q][i] - frame.other[q][i];
          parts[i] += frame.slope[q][i] * step;
          carried[q][i] = frame.other[q][i] + frame.right[q][i] * step;
        }
      add(frame.feature, parts);
    }
    if (!depth) return;

    Frame<kRows>& frame = frames[depth - 1];  // its left child is done, and the right one is the next node
    for (int q = 0; q < kPoints; q++)
      for (int i = 0; i < kRows; i++) {
        const float mean = carried[q][i];
        carried[q][i] = frame.other[q][i];
        frame.other[q][i] = mean;
      }
  }
}

// Makes every pass of the quadrature over one tree.
template <int kRows, class Frames, class Add>
INLINE void explain_tree(const Shapley& call, i64 tree, const float* rows, Frames frames, Add add) {
  const Plan plan = call.plans[tree];
  for (int pass = plan.first_pass; pass < plan.first_pass + plan.passes; pass++)
    explain<kRows>(call.forest.from(tree), call.odds + tree * call.forest.nodes, call.passes[pass], rows, frames, add);
}
