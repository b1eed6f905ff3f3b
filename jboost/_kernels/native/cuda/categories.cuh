// Searches sets of categories. A block sorts those of one feature of one node, and its first warp tries the sets.
#pragma once
#include "../splits.h"
#include "block.cuh"

constexpr int kCategoryThreads = 256, kSharedKeys = 1024;

// The best split that a lane has seen, and its turn among all that are tried.
struct CategoryLeader {
  Candidate best = Candidate::none();
  u32 turn = ~0u;

  INLINE void offer(const Candidate& other, u32 its_turn) {
    if (other.score() > best.score()) best = other, turn = its_turn;
  }

  INLINE bool leads_warp() const {
    const u64 key = u64(ordered_bits(best.score() + 0.f)) << 32 | ~turn;  // the sum makes both zeros one
    return lane_id() == __ffs(__ballot_sync(kWholeWarp, key == warp_max(key))) - 1;
  }
};

INLINE void offer_from_end(CategoryLeader& leader, const Categories& categories, const u64* keys, int n_keys, bool from_last) {
  Sums sum = {0, 0};
  for (int k = lane_id(); k - lane_id() < categories.tries; k += 32) {
    const int place = from_last ? n_keys - 1 - k : k;
    const Sums cell = k < categories.tries ? categories.cells[u32(keys[place])] : Sums{0, 0};
    sum = sum + Sums{warp_running_sum(cell.grad), warp_running_sum(cell.hess)};
    if (k < categories.tries)
      leader.offer(categories.candidate(from_last ? categories.total - sum : sum, u32(keys[place - from_last]), !from_last),
                   from_last * categories.count + k);
    sum = {__shfl_sync(kWholeWarp, sum.grad, 31), __shfl_sync(kWholeWarp, sum.hess, 31)};
  }
}

// Lists at least the keys that are tried from both ends, and returns how many it listed. Of many categories, most are
// far from either end: the k-th lowest of the threads' lowest keys is a bound for the k lowest of all.
INLINE int list_keys(const Categories& categories, u64* keys) {
  if (categories.count < 2 * kCategoryThreads || categories.tries >= kCategoryThreads) {
    for (int i = threadIdx.x; i < categories.count; i += kCategoryThreads) keys[i] = categories.key(i);
    return categories.count;
  }
  __shared__ u64 lowest[kCategoryThreads], highest[kCategoryThreads];
  __shared__ int listed;
  u64 low = ~0ull, high = 0;
  for (int i = threadIdx.x; i < categories.count; i += kCategoryThreads) {
    const u64 key = categories.key(i);
    low = lesser(low, key), high = greater(high, key);
  }
  lowest[threadIdx.x] = low, highest[threadIdx.x] = ~high;
  if (threadIdx.x == 0) listed = 0;
  Block().sort(lowest, kCategoryThreads), Block().sort(highest, kCategoryThreads);
  for (int i = threadIdx.x; i < categories.count; i += kCategoryThreads)
    if (const u64 key = categories.key(i); key <= lowest[categories.tries] || ~key <= highest[categories.tries])
      keys[atomicAdd(&listed, 1)] = key;
  __syncthreads();
  return listed;
}

// Finds the best split by a set among the features first, first + step and so on.
INLINE void search_categories(const BestSplits& call, i64 job, int first, int step, Candidate& result) {
  __shared__ u64 shared_keys[kSharedKeys];
  if (threadIdx.x == 0) result = Candidate::none();
  for (int f = first; f < call.size[1]; f += step) {
    if (!call.n_categories[f] || !call.nodes.allowed[job * call.features + f]) continue;
    const Categories categories(call, job, f);
    if (categories.one_hot) continue;
    u64* keys = categories.count <= kSharedKeys ? shared_keys : call.keys + job * call.pool.size + call.offsets[f];
    __syncthreads();
    const int n_keys = list_keys(categories, keys);
    Block().sort(keys, n_keys);
    if (warp_id()) continue;
    CategoryLeader leader;
    offer_from_end(leader, categories, keys, n_keys, false), offer_from_end(leader, categories, keys, n_keys, true);
    if (leader.leads_warp() && leader.best.score() > result.score()) result = leader.best;
  }
}

// A warp writes the words first, first + step and so on of the bitset of the categories that go right.
INLINE void write_categories(const BestSplits& call, i64 job, const Candidate& best, u32* bitset, int first, int step) {
  int word = first;
  if (best.score() > -infinity() && call.is_categorical(best.feature)) {
    const Categories categories(call, job, best.feature);
    for (const u64 last = categories.one_hot ? 0 : categories.key(best.cut); 32 * word < categories.count; word += step)
      if (const u32 bits = __ballot_sync(kWholeWarp, categories.goes_right(32 * word + lane_id(), best, last)); lane_id() == 0)
        bitset[word] = bits;
  }
  for (word += lane_id() * step; word < call.bitset_words; word += 32 * step) bitset[word] = 0;
}
