// Trees in forms that take one test a node, for walks of many rows.
#pragma once
#include <memory>
#include <optional>
#include <type_traits>

#include "../walking.h"
#include "runtime.h"

// A row goes right if its key lies in [first, first + span]. Missing values have the highest key, so the end of that
// range decides their way. A leaf sends every row right, to itself.
struct Step {
  u32 offset, first, span;
  int left;  // in bytes

  INLINE bool sends_right(u32 key) const { return key - first <= span; }
};

// A node of a tree with categories, on bins. It lists the bins that go right, so both kinds of split take one bit test.
struct alignas(32) SetStep {  // a power of two, so that a node's number is a shift away
  u32 offset, last;           // no bin above `last` is listed
  int left;
  const u32* bits;

  INLINE bool sends_right(u32 bin) const {
    const u32 listed = lesser(bin, last);
    return bits[listed / 32] >> listed % 32 & 1;
  }
};

constexpr int kGroup = 16;  // rows that descend side by side, so that their loads overlap
constexpr u32 kMissingKey = ~0u;
// A flag in a step's `left`. Missing values go right although the range, being one of categories, ends before their key.
constexpr int kMissingApart = 1;

INLINE u32 key_of(float x) { return x != x ? kMissingKey : ordered_bits(canonical(x)); }

// Counts a tree's nodes. Those past the last child are padding.
inline int nodes_in_use(const Forest& tree) {
  int count = 1;
  for (int node = 0; node < count; node++) count = greater(count, tree.routes[node].left + 2);
  return count;
}

inline int depth_of(const Forest& tree) {
  std::vector<int> depths(tree.nodes);
  for (int node = 0; node < tree.nodes; node++)
    if (const int left = tree.routes[node].left; left >= 0)
      for (int child : {left, left + 1}) depths[child] = greater(depths[child], depths[node] + 1);
  return *std::max_element(depths.begin(), depths.end());
}

// Writes a tree's steps. `offset_of(feature)` is the distance from a row's first key.
template <class Key, class OffsetOf>
void write_steps(const Forest& tree, Step* steps, OffsetOf offset_of) {
  for (int node = 0; node < tree.nodes; node++) {
    const Route route = tree.routes[node];
    const auto always = [](int next) { return Step{0, 0, ~0u, (next - 1) * int(sizeof(Step))}; };
    if (route.left < 0) {
      steps[node] = always(node);
      continue;
    }
    u32 first = greater(route.threshold, 0), missing = route.flags >> 2;
    if constexpr (sizeof(Key) == 4) {
      const float threshold = bits_as<float>(route.threshold);
      first = threshold < infinity() ? key_of(threshold) : kMissingKey, missing = kMissingKey;
    }
    first = lesser(first, missing);
    const bool missing_left = route.flags & 1;
    if (missing_left && first == missing) steps[node] = always(route.left);
    else steps[node] = {u32(offset_of(route.feature)), first, missing - missing_left - first, route.left * int(sizeof(Step))};
  }
}

// Counts the words that list a node's bins, of which the missing values' is the last.
inline int words_of(Route route) { return route.left < 0 ? 1 : (route.flags >> 2) / 32 + 1; }

inline i64 words_of(const Forest& tree) {
  i64 words = 0;
  for (int node = 0, nodes = nodes_in_use(tree); node < nodes; node++) words += words_of(tree.routes[node]);
  return words;
}

// Writes the steps of a tree with categories, and returns the words that they point to.
template <class OffsetOf>
std::vector<u32> write_set_steps(const Forest& tree, SetStep* steps, OffsetOf offset_of) {
  std::vector<u32> words(words_of(tree));
  u32* bits = words.data();
  for (int node = 0; node < tree.nodes; bits += words_of(tree.routes[node++])) {
    const Route route = tree.routes[node];
    steps[node] = {0, 0, node * int(sizeof(SetStep)), bits};  // a leaf sends every row left, to itself
    if (route.left < 0) continue;
    const u32 missing = route.flags >> 2;
    steps[node] = {u32(offset_of(route.feature)), missing, route.left * int(sizeof(SetStep)), bits};
    for (int word = 0; word < words_of(route); word++)
      bits[word] = route.flags & 2 ? tree.sets.word(node, word) : ~0ull << std::clamp<i64>(i64(route.threshold) - 32 * word, 0, 32);
    bits[missing / 32] ^= u32(steps[node].sends_right(missing) == (route.flags & 1)) << missing % 32;
  }
  return words;
}

inline i64 words_in_set(const CategorySets& sets, i64 node) {
  return sets.pool ? std::clamp<i64>(i64(sets.bits[2 * node + 1]) - sets.bits[2 * node], 0, sets.bitset_words) : sets.bitset_words;
}

// Returns the first category of a node's set and the one after its last, if the set is one run without gaps.
inline std::optional<std::pair<i64, i64>> run_of_categories(const CategorySets& sets, i64 node) {
  const i64 words = words_in_set(sets, node);
  i64 first = 0, end = 0, count = 0;
  for (i64 number = 0; number < words; number++)
    if (const u32 word = sets.word(node, number)) {
      if (!count) first = 32 * number + __builtin_ctz(word);
      end = 32 * (number + 1) - __builtin_clz(word), count += __builtin_popcount(word);
    }
  if (!count || count != end - first || end > 1 << 24) return std::nullopt;  // floats hold whole numbers up to there
  return std::pair(first, end);
}

// Rewrites the steps on floats that split by categories. A split by one category, or by one run of them, is a range like
// any other. Returns false if the tree has any other set.
template <class OffsetOf>
bool write_category_steps(const Forest& tree, Step* steps, OffsetOf offset_of) {
  for (int node = 0, nodes = tree.sets.bitset_words ? nodes_in_use(tree) : 0; node < nodes; node++) {
    const Route route = tree.routes[node];
    if (route.left < 0 || !(route.flags & 2)) continue;
    const auto run = run_of_categories(tree.sets, node);
    if (!run) return false;
    const u32 first = key_of(run->first), span = key_of(run->second) - 1 - first;
    steps[node] = {u32(offset_of(route.feature)), first, span, route.left * int(sizeof(Step)) | (route.flags & 1 ? 0 : kMissingApart)};
  }
  return true;
}

// Steps cost about a walk of one row for each node, and hold 32-bit offsets.
inline bool steps_pay(const Matrix& matrix, const Forest& forest) {
  return !matrix.starts && forest.nodes < 1 << 24 && matrix.rows() >= greater<i64>(nodes_in_use(forest) / 4, kGroup);
}

template <class Node>
struct StepForest {
  std::unique_ptr<Node[]> steps;
  std::vector<int> depths;
  std::vector<std::vector<u32>> words;  // of each tree's SetSteps
};

// Writes the steps of the first trees of each model, as many as `trees_used(model)`.
template <class Node, class Key, class TreesUsed, class OffsetOf>
StepForest<Node> steps_of(const Forest& forest, i64 models, i64 trees, TreesUsed trees_used, const Threads& threads, OffsetOf offset_of) {
  StepForest<Node> result = {std::unique_ptr<Node[]>(new Node[forest.start(models * trees)]), std::vector<int>(models * trees), {}};
  if constexpr (std::is_same_v<Node, SetStep>) result.words.resize(models * trees);
  threads.run(models * trees, 4 * models * trees_used(0) * nodes_in_use(forest), [&](i64 tree) {
    if (tree % trees >= trees_used(tree / trees)) return;
    Forest own = forest.from(tree);
    own.nodes = nodes_in_use(own);
    result.depths[tree] = depth_of(own);
    Node* steps = &result.steps[forest.start(tree)];
    if constexpr (std::is_same_v<Node, SetStep>) result.words[tree] = write_set_steps(own, steps, offset_of);
    else write_steps<Key>(own, steps, offset_of);
  });
  return result;
}

// Calls found(i, leaf) for a group of walks. The i-th goes down the tree at tree_of(i), and has its first key at
// keys[i * kStride]. The walks begin at the root, or at `start`, which is in bytes. Only with `kHasFlags` may a step have
// the flag `kMissingApart`.
template <int kStride, bool kHasFlags = false, class TreeOf, class Key, class Found>
INLINE void descend(TreeOf tree_of, int depth, const Key* keys, const u32* start, Found found) {
  using Node = std::remove_pointer_t<decltype(tree_of(0))>;
  constexpr int kSurelyNeeded = 8;  // below this depth it pays to ask whether any row still moves
  size_t at[kGroup] = {};
  asm("" : "+r"(keys));  // or else the compiler works this address out again for each step
  if (start) std::copy_n(start, kGroup, at);
  const auto next = [&](int i) {
    const Node& step = *reinterpret_cast<const Node*>(reinterpret_cast<const char*>(tree_of(i)) + at[i]);
    const u32 key = (keys + i * kStride)[step.offset], flag = kHasFlags ? step.left & kMissingApart : 0;
    const u32 right = step.left - flag + sizeof(Node);
    return right + (-u32(!(step.sends_right(key) | (flag & (key == kMissingKey)))) & -u32(sizeof(Node)));
  };
  for (int step_number = 0; step_number < lesser(depth, kSurelyNeeded); step_number++)
#pragma GCC unroll 16
    for (int i = 0; i < kGroup; i++) at[i] = next(i);
  for (u32 step_number = kSurelyNeeded, moved = 1; int(step_number) < depth && moved; step_number++) {
    moved = 0;
#pragma GCC unroll 16
    for (int i = 0; i < kGroup; i++) {
      const u32 to = next(i);
      moved |= to ^ u32(at[i]), at[i] = to;
    }
  }
#pragma GCC unroll 16
  for (int i = 0; i < kGroup; i++) found(i, at[i] / sizeof(Node));
}
