// Calls the CPU kernels from XLA, and lends them its threads.
#include "runtime.h"

#include <sys/mman.h>

#include <map>
#include <memory>
#include <string>
#include <thread>

#include "../arguments.h"

namespace {

auto& kernels() {
  static std::map<std::string, std::pair<size_t, Kernel>, std::less<>> by_name;
  return by_name;
}

// The progress of some tasks. It outlives `Threads::run`, since a helper may start after the last task is done.
struct Progress {
  std::atomic<i64> taken{0}, done{0};
  std::atomic<bool> out_of_memory{false};
};

ffi::Error run(ffi::ThreadPool pool, ffi::RemainingArgs operands, ffi::RemainingRets results, std::string_view name,
               ffi::Span<const int64_t> words, ffi::Span<const int64_t> places, ffi::Span<const int64_t> zeroed,
               int64_t max_threads) {
  Arguments arguments;
  const auto found = kernels().find(name);
  if (!pack(arguments, operands, results, words, places) || found == kernels().end() ||
      found->second.first != arguments.size)
    return ffi::Error::Internal("jboost: the compiled library does not match the call of " + std::string(name) +
                                "; reinstall jboost");
  for (const int64_t which : zeroed) {
    auto buffer = *results.get<ffi::AnyBuffer>(which);
    prefer_huge_pages(buffer->untyped_data(), buffer->size_bytes());
    memset(buffer->untyped_data(), 0, buffer->size_bytes());
  }
  const int64_t available = std::max<int64_t>(pool.num_threads(), 1);
  const Threads threads(max_threads ? std::min(max_threads, available) : available,
                        [&](auto task) { pool.Schedule(std::move(task)); });
  try {
    found->second.second(arguments.words, threads);
  } catch (const std::bad_alloc&) {
    return ffi::Error(ffi::ErrorCode::kResourceExhausted, "jboost: out of memory in " + std::string(name));
  }
  return ffi::Error::Success();
}

}  // namespace

bool add_kernel(const char* name, size_t argument_size, Kernel kernel) {
  return kernels().emplace(name, std::pair(argument_size, kernel)).second;
}

void prefer_huge_pages(void* begin, size_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kPage = 1 << 21;
  const uintptr_t first = (uintptr_t(begin) + kPage - 1) / kPage * kPage, end = (uintptr_t(begin) + bytes) / kPage * kPage;
  if (bytes >= 2 * kPage) madvise(reinterpret_cast<void*>(first), end - first, MADV_HUGEPAGE);
#endif
}

void Threads::run(i64 tasks, i64 nanoseconds, const std::function<void(i64)>& task) const {
  const i64 helpers = std::min<i64>(worth(nanoseconds), tasks) - 1;
  if (helpers <= 0) {
    for (i64 i = 0; i < tasks; i++) task(i);
    return;
  }
  const auto progress = std::make_shared<Progress>();
  const auto work = [progress, tasks, task = &task] {
    for (i64 i; (i = progress->taken++) < tasks; progress->done++) try {
        (*task)(i);
      } catch (const std::bad_alloc&) {
        progress->out_of_memory = true;
      }
  };
  for (i64 i = 0; i < helpers; i++) schedule_(work);
  // The caller works too and waits only for tasks under way, so a busy pool cannot deadlock it.
  work();
  while (progress->done < tasks) std::this_thread::yield();
  if (progress->out_of_memory) throw std::bad_alloc();
}

EXPORT const char* jboost_compiler() {
#ifdef __clang__
  return __VERSION__;
#else
  return "GCC " __VERSION__;
#endif
}

EXPORT const char* jboost_vectors() {
  return !has_wide_vectors() ? "baseline" : widest_vectors() == Vectors::kAvx2 ? "AVX2" : "AVX-512";
}

EXPORT XLA_FFI_Error* jboost_cpu(XLA_FFI_CallFrame* frame) {
  static auto* handler = ffi::Ffi::Bind()
                             .Ctx<ffi::ThreadPool>()
                             .RemainingArgs()
                             .RemainingRets()
                             .Attr<std::string_view>("name")
                             .Attr<ffi::Span<const int64_t>>("words")
                             .Attr<ffi::Span<const int64_t>>("places")
                             .Attr<ffi::Span<const int64_t>>("zeroed")
                             .Attr<int64_t>("max_threads")
                             .To(run)
                             .release();
  return handler->Call(frame);
}
