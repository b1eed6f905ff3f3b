// Sums LambdaMART's gradients. Each pair is computed twice, once for each of its places, so that no two threads add to
// one sum.
#include "../pairs.h"
#include "block.cuh"

// The first place and the end of one place's query, counted through the whole batch.
struct Query {
  i64 first, end;
};

INLINE Query query_of(const TopPairSums& call, i64 at) {
  const i64 origin = call.batch == 1 ? 0 : at / call.places * call.places;
  return {lesser(origin + greater(call.start[at], 0), at),
          greater(origin + lesser<i64>(call.stop[at], call.places), at + 1)};
}

// A warp takes a top place, and pairs it with all the places below.
template <bool kDebiased>
INLINE void sum_below(const TopPairSums& call) {
  const i64 warps = blockDim.x / 32;
  const bool has_worths = call.has_worths();
  for (i64 at = blockIdx.x * warps + warp_id(); at < call.batch * call.places; at += gridDim.x * warps) {
    const Query query = query_of(call, at);
    if (at - query.first >= call.top) continue;
    const Place upper = call.place<kDebiased>(at, has_worths);
    const bool softened = call.softened(query.first, query.end);
    float grad = 0, hess = 0, pull = 0;
    Losses losses = {0, 0};
    for (i64 lower = at + 1 + lane_id(); lower < query.end; lower += 32) {
      const PairTerms terms = pair_terms<kDebiased>(upper, call.place<kDebiased>(lower, has_worths), has_worths, softened);
      grad -= terms.grad, hess += terms.hess, pull += fabsf(terms.grad);
      losses.add(terms.upper_loss, terms.in_order);
    }
    grad = warp_sum(grad), hess = warp_sum(hess), pull = warp_sum(pull);
    if (lane_id() == 0) call.grad[at] = grad, call.hess[at] = hess, call.pull_below[at] = pull;
    if (kDebiased) losses = {warp_sum(losses.as_better), warp_sum(losses.as_worse)};
    if (kDebiased && lane_id() == 0) call.losses[at] = losses;
  }
}

// In a second launch, a thread takes any place, and pairs it with the top places above.
template <bool kDebiased>
INLINE void sum_above(const TopPairSums& call) {
  const i64 at = i64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (at >= call.batch * call.places) return;
  const Query query = query_of(call, at);
  const bool has_worths = call.has_worths(), softened = call.softened(query.first, query.end);
  const Place lower = call.place<kDebiased>(at, has_worths);
  const i64 top_end = lesser(query.first + call.top, query.end);
  float grad = at < top_end ? call.grad[at] : 0.f, hess = at < top_end ? call.hess[at] : 0.f, pull = 0;
  for (i64 upper = query.first; upper < top_end; upper++) {
    pull += call.pull_below[upper];
    if (upper >= at) continue;
    const PairTerms terms = pair_terms<kDebiased>(call.place<kDebiased>(upper, has_worths), lower, has_worths, softened);
    grad += terms.grad, hess += terms.hess;
    if (kDebiased) call.losses[at].add(terms.lower_loss, !terms.in_order);
  }
  call.grad[at] = grad, call.hess[at] = hess, call.pull[at] = pull;
}

KERNEL(256, BLOCKS(kAny, 4)) pairs_below(const TopPairSums call) { sum_below<false>(call); }
KERNEL(256) pairs_above(const TopPairSums call) { sum_above<false>(call); }
KERNEL(256) debiased_pairs_below(const TopPairSums call) { sum_below<true>(call); }
KERNEL(256, 1) debiased_pairs_above(const TopPairSums call) { sum_above<true>(call); }
