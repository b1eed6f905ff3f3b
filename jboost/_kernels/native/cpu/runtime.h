// Gives a CPU kernel a name to be called by, and XLA's threads.
#pragma once
#include <algorithm>
#include <atomic>
#include <functional>
#include <utility>
#include <vector>

#include "../common.h"
#include "vectorized.h"

// `Sums` as a vector, which one instruction adds or stores.
using Cell = i64 __attribute__((vector_size(16), may_alias));

class Threads {
 public:
  using Schedule = std::function<void(std::function<void()>)>;

  Threads(int count, Schedule schedule) : count_(count), schedule_(std::move(schedule)) {}

  // Returns how many threads a job of roughly this many nanoseconds is worth.
  int worth(i64 nanoseconds) const { return int(std::clamp<i64>(nanoseconds / 20'000, 1, count_)); }

  // Runs task(0) to task(tasks - 1) in any order, and returns when all are done.
  void run(i64 tasks, i64 nanoseconds, const std::function<void(i64)>& task) const;

 private:
  int count_;
  Schedule schedule_;
};

template <class T>
T fetch_add(T& target, T value) { return __atomic_fetch_add(&target, value, __ATOMIC_RELAXED); }

template <class T>
void fetch_max(T& target, T value) {
  T old = __atomic_load_n(&target, __ATOMIC_RELAXED);
  while (old < value && !__atomic_compare_exchange_n(&target, &old, value, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {}
}

// Asks for huge pages for a large array that is not yet written. It is then mapped sooner, and scattered reads find
// their pages faster.
void prefer_huge_pages(void* begin, size_t bytes);

using Kernel = void (*)(const void* arguments, const Threads& threads);
bool add_kernel(const char* name, size_t argument_size, Kernel kernel);

// Defines a kernel whose body sees its arguments as `call`, and `threads`.
#define CPU_KERNEL(name, Arguments)                                                                           \
  static void name(const Arguments& call, const Threads& threads);                                            \
  static const bool name##_added = add_kernel(#name, sizeof(Arguments), [](const void* words, const Threads& threads) { \
    Arguments call;                                                                                           \
    memcpy(&call, words, sizeof call);                                                                        \
    name(call, threads);                                                                                      \
  });                                                                                                         \
  static void name(const Arguments& call, const Threads& threads)
