// Trees on floats that split by any sets of categories. Every node takes both a range test and a bit test, since a branch
// on its kind would often be guessed wrong.
#pragma once
#include "steps.h"

// The key that a split by a set reads: a category's bit among the words of a `MixedStep`, whose first word is for missing
// values and whose last is for anything that the set cannot hold.
INLINE u32 set_key_of(float x) { return x != x ? 0 : x >= 0 && x < 0x1p30f ? 32 + int(x) : ~0u; }

// A split by a number has one bit, which is set. A split by a set has a range that holds every key.
struct alignas(32) MixedStep {
  u32 offset, first, span, last;  // no key above `last` has a bit of its own
  int left;                       // in bytes
  const u32* bits;

  INLINE bool sends_right(u32 key) const {
    const u32 listed = lesser(key, last);
    return (key - first <= span) & bits[listed / 32] >> listed % 32;
  }
};

struct MixedTree {
  std::vector<MixedStep> steps;
  std::vector<u32> words;  // that the steps point to
};

// Makes a tree's steps from those of `write_steps`. `set_offset_of(feature)` is the distance to a row's `set_key_of`.
template <class OffsetOf>
MixedTree mixed_tree_of(const Forest& tree, const Step* plain, OffsetOf set_offset_of) {
  constexpr int kSize = sizeof(MixedStep);
  MixedTree mixed = {std::vector<MixedStep>(nodes_in_use(tree)), {1}};
  std::vector<size_t> first_words(mixed.steps.size());
  for (size_t node = 0; node < mixed.steps.size(); node++) {
    const Route route = tree.routes[node];
    if (const Step step = plain[node]; route.left < 0 || !(route.flags & 2)) {
      mixed.steps[node] = {step.offset, step.first, step.span, 0, step.left / int(sizeof(Step)) * kSize};
      continue;
    }
    const u32 words = words_in_set(tree.sets, node);
    first_words[node] = mixed.words.size();
    mixed.words.push_back(!(route.flags & 1));
    for (u32 word = 0; word < words; word++) mixed.words.push_back(tree.sets.word(node, word));
    mixed.words.push_back(0);
    mixed.steps[node] = {u32(set_offset_of(route.feature)), 0, ~0u, 32 * (1 + words), route.left * kSize};
  }
  for (size_t node = 0; node < mixed.steps.size(); node++) mixed.steps[node].bits = &mixed.words[first_words[node]];
  return mixed;
}
