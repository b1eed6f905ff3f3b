// Every kernel takes one struct of 8-byte words: buffer addresses and sizes. runtime/arguments.py packs it.
// 
// Python reads those structs, and also each field's comment if it begins with a shape, as in "[trees, 2 * batch + 1]".
// From the shapes it checks the operands, finds the sizes and allocates the results. A result begins as junk, unless
// "zeroed" follows its shape. In a nested struct, "..." stands for the axes that the outer one gives it.
#pragma once
#include <cstdint>

#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;

constexpr size_t kMaxWords = 96;

struct Arguments {
  alignas(16) int64_t words[kMaxWords];
  size_t size;
};

// `places[i]` is the word that takes the address of the i-th buffer, operands before results.
inline bool pack(Arguments& packed, ffi::RemainingArgs operands, ffi::RemainingRets results,
                 ffi::Span<const int64_t> words, ffi::Span<const int64_t> places) {
  if (words.size() > kMaxWords || places.size() != operands.size() + results.size()) return false;
  packed.size = words.size() * sizeof(int64_t);
  std::copy(words.begin(), words.end(), packed.words);
  for (size_t i = 0; i < places.size(); i++) {
    void* data = i < operands.size() ? operands.get<ffi::AnyBuffer>(i)->untyped_data()
                                     : (*results.get<ffi::AnyBuffer>(i - operands.size()))->untyped_data();
    packed.words[places[i]] = reinterpret_cast<intptr_t>(data);
  }
  return true;
}
