// Launches the kernels that NVRTC compiled on XLA's stream. It needs no CUDA header or library to build.
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "arguments.h"
#include "common.h"

namespace {

// The signature of cuLaunchKernel.
using Launch = int (*)(void* kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                       unsigned block_y, unsigned block_z, unsigned shared_bytes, void* stream, void** parameters,
                       void** extra);

// The signature of cuCtxGetDevice.
using CurrentCard = int (*)(int* card);

struct Kernel {
  Launch launch;
  size_t argument_size;
  CurrentCard current_card;  // null if all cards share one binary
  std::vector<void*> handles;  // by card

  void* handle() const {
    int card = 0;
    if (current_card) current_card(&card);
    return size_t(card) < handles.size() ? handles[card] : nullptr;
  }
};

std::mutex mutex;
std::map<std::string, Kernel, std::less<>> kernels;  // never changed or removed, once added

// Launches some kernels in turn. `names` holds one for each launch, followed by a space. `shapes` holds a grid, the
// threads of a block and its bytes of shared memory for each.
ffi::Error run(void* stream, ffi::RemainingArgs operands, ffi::RemainingRets results, std::string_view names,
               ffi::Span<const int64_t> shapes, ffi::Span<const int64_t> words, ffi::Span<const int64_t> places) {
  Arguments arguments;
  if (!pack(arguments, operands, results, words, places)) return ffi::Error::Internal("jboost: malformed kernel call");
  void* parameters[] = {arguments.words};
  for (const int64_t* shape = shapes.begin(); shape != shapes.end(); shape += 5) {
    const std::string_view name = names.substr(0, names.find(' '));
    names.remove_prefix(name.size() + 1);
    const Kernel* kernel;
    {
      std::lock_guard lock(mutex);
      const auto found = kernels.find(name);
      if (found == kernels.end()) return ffi::Error::Internal("jboost: kernel not loaded: " + std::string(name));
      kernel = &found->second;
    }
    if (kernel->argument_size != arguments.size)
      return ffi::Error::Internal("jboost: the compiled kernel does not match the call of " + std::string(name));
    if (int error = kernel->launch(kernel->handle(), shape[0], shape[1], shape[2], shape[3], 1, 1, shape[4], stream,
                                   parameters, nullptr))
      return ffi::Error::Internal("jboost: CUDA error " + std::to_string(error) + " in " + std::string(name));
  }
  return ffi::Error::Success();
}

template <class Binding>
auto with_kernel_call(Binding binding) {
  return std::move(binding)
      .RemainingArgs()
      .RemainingRets()
      .template Attr<std::string_view>("names")
      .template Attr<ffi::Span<const int64_t>>("shapes")
      .template Attr<ffi::Span<const int64_t>>("words")
      .template Attr<ffi::Span<const int64_t>>("places");
}

}  // namespace

EXPORT void jboost_add_kernel(const char* name, Launch launch, size_t argument_size, CurrentCard current_card,
                              void** handles, int cards) {
  std::lock_guard lock(mutex);
  kernels.emplace(name, Kernel{launch, argument_size, current_card, std::vector<void*>(handles, handles + cards)});
}

EXPORT XLA_FFI_Error* jboost_cuda(XLA_FFI_CallFrame* frame) {
  static auto* handler = with_kernel_call(ffi::Ffi::Bind().Ctx<ffi::PlatformStream<void*>>())
                             .To(run, {ffi::Traits::kCmdBufferCompatible})
                             .release();
  return handler->Call(frame);
}

// Launches kernels without a stream, for the tests' emulation of CUDA on a CPU.
EXPORT XLA_FFI_Error* jboost_cuda_on_host(XLA_FFI_CallFrame* frame) {
  static auto* handler =
      with_kernel_call(ffi::Ffi::Bind()).To([](auto... call) { return run(nullptr, call...); }).release();
  return handler->Call(frame);
}
