// The entry points for a process without XLA. They prepare a forest once, and then add up margins in any thread.
// jboost/_serving/native_forest.py calls them.
#include <optional>
#include <system_error>
#include <thread>

#include "summing.h"

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

// A compact forest that has been sanitized. Its arrays must outlive the prepared one.
struct ForestArrays {
  Forest forest;
  const float *values, *intercept;
  LinearLeaves linear;
  i64 rounds, groups, parallel, outputs, features;
};

// A table in compressed rows, with the value that each column's absent entries stand for.
struct SparseEntries {
  const int *starts, *columns;
  const float* absent;
};

struct PreparedForest {
  SumLeaves call;  // without a table and without sums
  const float* intercept;
  int features;
  std::optional<BandForest> bands;
  i64 nanoseconds;  // roughly, for each of many rows
};

namespace {

// While this lives, subnormal numbers count as 0, as they do under XLA. New threads inherit the mode.
class FlushToZero {
 public:
  FlushToZero() : before_(mode()) { set_mode(before_ | kFlags); }
  ~FlushToZero() { set_mode(before_); }

 private:
#if defined(__x86_64__)
  static constexpr u64 kFlags = 0x8040;  // FTZ and DAZ in MXCSR
  static u64 mode() { return _mm_getcsr(); }
  static void set_mode(u64 mode) { _mm_setcsr(mode); }
#elif defined(__aarch64__)
  static constexpr u64 kFlags = 1 << 24;  // FZ in FPCR
  static u64 mode() { u64 mode; asm volatile("mrs %0, fpcr" : "=r"(mode)); return mode; }
  static void set_mode(u64 mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#else
  static constexpr u64 kFlags = 0;
  static u64 mode() { return 0; }
  static void set_mode(u64) {}
#endif
  u64 before_;
};

// Each helper is a thread of its own, which ends with its call. So there is no pool for a fork to leave behind.
Threads fresh_threads(i64 count) {
  return Threads(count, [](std::function<void()> work) {
    try {
      std::thread(std::move(work)).detach();
    } catch (const std::system_error&) {  // the caller does the work that no helper takes
    }
  });
}

}  // namespace

// Returns null if memory runs out.
EXPORT PreparedForest* jboost_prepare_forest(const ForestArrays* arrays) try {
  auto prepared = std::make_unique<PreparedForest>();
  prepared->intercept = arrays->intercept, prepared->features = arrays->features;
  SumLeaves& call = prepared->call;
  call.forest = arrays->forest, call.values = arrays->values, call.linear = arrays->linear;
  call.models = 1, call.rounds = arrays->rounds, call.groups = arrays->groups, call.parallel = arrays->parallel;
  call.outputs = arrays->outputs, call.output_stride = call.forest.start(call.rounds * call.groups * call.parallel);
  call.matrix.item_size = sizeof(float);

  SumLeaves whole = call;
  const int size[2] = {0, prepared->features}, rounds = call.rounds;
  whole.matrix.size = size, whole.n_rounds = &rounds;
  if (suits_bands(whole)) prepared->bands.emplace(whole, fresh_threads(1));
  for (i64 tree = 0; tree < call.rounds * call.groups * call.parallel; tree++)
    prepared->nanoseconds += prepared->bands ? prepared->bands->nanoseconds(tree) : kNanosecondsAbreast;
  return prepared.release();
} catch (const std::bad_alloc&) {
  return nullptr;
}

EXPORT void jboost_free_forest(PreparedForest* prepared) { delete prepared; }

// Writes the margins [outputs, rows] of the first rounds, and returns false if memory runs out. The `values` are dense
// rows unless `sparse` is given. `base_margin` is null, or has the shape of the margins.
EXPORT bool jboost_margins(const PreparedForest* prepared, const float* values, const SparseEntries* sparse, int rows,
                           int rounds, const float* base_margin, int max_threads, float* margins) try {
  constexpr i64 kNanosecondsForThread = 75'000;  // less work does not repay starting one
  const FlushToZero flushing;
  SumLeaves call = prepared->call;
  const int size[2] = {rows, prepared->features};
  call.matrix.data = values, call.matrix.size = size, call.n_rounds = &rounds, call.rows = rows, call.sums = margins;
  if (sparse) call.matrix.starts = sparse->starts, call.matrix.keys = sparse->columns, call.matrix.absent = sparse->absent;
  const i64 nanoseconds = prepared->nanoseconds * rounds / greater<i64>(call.rounds, 1) * rows;
  const i64 threads = std::clamp<i64>(nanoseconds / kNanosecondsForThread, 1, max_threads);
  if (rows) add_up_leaves(call, prepared->bands ? &*prepared->bands : nullptr, fresh_threads(threads));
  for (i64 output = 0; output < call.outputs; output++)
    for (i64 at = output * rows; at < (output + 1) * rows; at++) margins[at] += base_margin ? base_margin[at] : prepared->intercept[output];
  return true;
} catch (const std::bad_alloc&) {
  return false;
}
