// Sums LambdaMART's gradients. A thread takes a query, and computes each pair once. The order of every sum is fixed,
// whatever the vectors' width.
#include "../pairs.h"
#include "segments.h"

namespace {

constexpr int kWidth = 16, kBlock = 256;

float total(const float (&parts)[kWidth]) {
  float sum = 0;
  for (float part : parts) sum += part;
  return sum;
}

// Pairs the query's top places with a block of its places, and returns their pull. The block is padded to whole vectors.
template <bool kDebiased>
INLINE float sum_block(const TopPairSums& call, i64 first, i64 end, i64 block) {
  const bool has_worths = call.has_worths(), softened = call.softened(first, end);
  const int length = lesser<i64>(kBlock, end - block), padded = ceil_div(length, kWidth) * kWidth;
  float scores[kBlock], gains[kBlock], falling[kBlock], rising[kBlock], grad[kBlock], hess[kBlock];
  for (int j = 0; j < padded; j++) {
    const Place place = call.place<false>(block + lesser(j, length - 1), has_worths);
    scores[j] = place.score, gains[j] = place.gain, falling[j] = place.falling, rising[j] = place.rising;
    grad[j] = hess[j] = 0;
  }
  std::fill_n(call.grad + block, length, 0.f), std::fill_n(call.hess + block, length, 0.f);
  float pull = 0;
  for (i64 i = first; i < lesser(first + call.top, block + length - 1); i++) {
    const Place upper = call.place<kDebiased>(i, has_worths);
    const int from = greater<i64>(i + 1 - block, 0);
    float grads[kWidth] = {}, hesses[kWidth] = {}, pulls[kWidth] = {};
    for (int base = from / kWidth * kWidth; base < padded; base += kWidth)
#pragma GCC unroll 1
      for (int k = 0; k < kWidth; k++) {
        const int j = base + k;
        const float gain = choose((j >= from) & (j < length), gains[j], upper.gain);  // equal gains make no pair
        Place lower = {scores[j], gain, falling[j], rising[j]};
        if (kDebiased && j < length) lower.as_better = call.trust[2 * (block + j)], lower.as_worse = call.trust[2 * (block + j) + 1];
        const PairTerms terms = pair_terms<kDebiased>(upper, lower, has_worths, softened);
        if (kDebiased && j < length) call.losses[i].add(terms.upper_loss, terms.in_order), call.losses[block + j].add(terms.lower_loss, !terms.in_order);
        grad[j] += terms.grad, hess[j] += terms.hess;
        grads[k] += terms.grad, hesses[k] += terms.hess, pulls[k] += fabsf(terms.grad);
      }
    call.grad[i] -= total(grads), call.hess[i] += total(hesses), pull += total(pulls);
  }
  for (int j = 0; j < length; j++) call.grad[block + j] += grad[j], call.hess[block + j] += hess[j];
  return pull;
}

}  // namespace

CPU_KERNEL(top_pair_sums, TopPairSums) {
  for_each_segment(threads, call.start, call.batch, call.places, lesser<i64>(call.top, 100), [&](i64 member, i64 start, i64 stop) {
    const i64 first = member * call.places + start, end = member * call.places + stop;
    double pull = 0;
    for (i64 block = first; block < end; block += kBlock)
      pull += call.trust ? sum_block<true>(call, first, end, block) : vectorized<sum_block<false>>(call, first, end, block);
    std::fill(call.pull + first, call.pull + end, float(pull));
  });
}
