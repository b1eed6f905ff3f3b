// Just enough of CUDA to run jboost's kernels on a CPU, so that CI checks their logic without a GPU.
// Blocks run one after another. A block's threads are coroutines that take turns at barriers. It finds no races.
#pragma once
#include <math.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#include <initializer_list>
#include <mutex>

#define __shared__ static
#define KERNEL(...) extern "C" void
#define DYNAMIC_SHARED(Type, name) Type* name = reinterpret_cast<Type*>(emulator::shared)

struct Index {
  unsigned x, y, z;
};
inline Index threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

constexpr int kMostThreads = 1024, kStackBytes = 1 << 16;

struct Barrier {
  unsigned members, waiting, passes;
};

struct Thread {
  jmp_buf resume;
  bool made, done;
  const Barrier* blocked_at;
  unsigned pass;
};

alignas(16) inline char shared[1 << 18];
inline Thread threads[kMostThreads];
inline Barrier block, warps[kMostThreads / 32];
inline unsigned long long mail[2][kMostThreads];
inline jmp_buf scheduler;
inline void (*body)(void*);
inline void* arguments;

inline void yield() {
  if (!_setjmp(threads[threadIdx.x].resume)) _longjmp(scheduler, 1);
}

inline void open_if_full(Barrier& barrier) {
  if (barrier.waiting && barrier.waiting == barrier.members) barrier.waiting = 0, barrier.passes++;
}

inline void wait(Barrier& barrier) {
  threads[threadIdx.x].blocked_at = &barrier, threads[threadIdx.x].pass = barrier.passes;
  barrier.waiting++, open_if_full(barrier);
  yield();
}

// Every lane posts a value, and then may read all 32.
template <class T>
const unsigned long long* post(T value) {
  Barrier& warp = warps[threadIdx.x / 32];
  unsigned long long* box = mail[warp.passes % 2] + threadIdx.x / 32 * 32;
  box[threadIdx.x % 32] = 0;
  memcpy(box + threadIdx.x % 32, &value, sizeof value);
  wait(warp);
  return box;
}

inline void live() {
  for (;;) {
    body(arguments);
    threads[threadIdx.x].done = true;
    for (Barrier* barrier : {&block, &warps[threadIdx.x / 32]}) barrier->members--, open_if_full(*barrier);
    yield();
  }
}

__attribute__((noinline)) inline void take_turn(Thread& thread) {
  if (_setjmp(scheduler)) return;
  if (thread.made) _longjmp(thread.resume, 1);
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack = {malloc(kStackBytes), 0, kStackBytes};
  makecontext(&context, live, 0);
  thread.made = true;
  setcontext(&context);
}

inline void run_block(unsigned shared_bytes) {
  memset(shared, 0xAB, shared_bytes);
  block = {blockDim.x, 0, 0};
  for (unsigned t = 0; t < blockDim.x; t++) warps[t / 32] = {32, 0, 0}, threads[t].done = false, threads[t].blocked_at = nullptr;
  while (block.members) {
    bool moved = false;
    for (unsigned t = 0; t < blockDim.x; t++) {
      Thread& thread = threads[t];
      if (thread.done || (thread.blocked_at && thread.blocked_at->passes == thread.pass)) continue;
      threadIdx = {t, 0, 0}, moved = true;
      take_turn(thread);
    }
    if (!moved) fputs("threads wait at different barriers\n", stderr), abort();
  }
}

template <class Call>
void unpack(void (*kernel)(Call), void* words) {
  Call call;
  memcpy(&call, words, sizeof call);
  kernel(call);
}

template <class Call>
size_t argument_size(void (*)(Call)) { return sizeof(Call); }

}  // namespace emulator

// As cuLaunchKernel, where `kernel` is a function of the address of the arguments.
extern "C" int launch(void* kernel, unsigned x, unsigned y, unsigned z, unsigned threads, unsigned, unsigned,
                      unsigned shared_bytes, void*, void** parameters, void**) {
  static std::mutex one_at_a_time;
  std::lock_guard lock(one_at_a_time);
  if (!x || !y || !z || y > 65535 || z > 65535 || threads % 32 || threads > emulator::kMostThreads) return 1;
  emulator::body = reinterpret_cast<void (*)(void*)>(kernel), emulator::arguments = parameters[0];
  gridDim = {x, y, z}, blockDim = {threads, 1, 1};
  for (unsigned long long i = 1ull * x * y * z; i--;) {  // backwards: no kernel may count on an order
    blockIdx = {unsigned(i % x), unsigned(i / x % y), unsigned(i / x / y)};
    emulator::run_block(shared_bytes);
  }
  return 0;
}

inline void __syncthreads() { emulator::wait(emulator::block); }
inline void __syncwarp() { emulator::post(0); }

inline int __syncthreads_count(bool flag) {
  static int count;
  __syncthreads(), count = 0;
  __syncthreads(), count += flag;
  __syncthreads();
  return count;
}

template <class T>
T __shfl_sync(unsigned, T value, int lane) {
  memcpy(&value, emulator::post(value) + lane % 32, sizeof value);
  return value;
}
template <class T>
T __shfl_xor_sync(unsigned mask, T value, int flip) { return __shfl_sync(mask, value, threadIdx.x % 32 ^ flip); }
template <class T>
T __shfl_up_sync(unsigned mask, T value, unsigned by) {
  return __shfl_sync(mask, value, threadIdx.x % 32 < by ? threadIdx.x % 32 : threadIdx.x % 32 - by);
}

inline unsigned __ballot_sync(unsigned, bool flag) {
  const auto* flags = emulator::post(flag);
  unsigned lanes = 0;
  for (int lane = 0; lane < 32; lane++) lanes |= unsigned(flags[lane]) << lane;
  return lanes;
}

template <class T>
T atomicExch(T* at, T value) {
  const T old = *at;
  *at = value;
  return old;
}
template <class T>
T atomicAdd(T* at, T value) { return atomicExch(at, T(*at + value)); }  // built with -fwrapv
template <class T>
T atomicMin(T* at, T value) { return atomicExch(at, value < *at ? value : *at); }
template <class T>
T atomicMax(T* at, T value) { return atomicExch(at, value > *at ? value : *at); }

template <class T>
T __ldcs(const T* at) { return *at; }
template <class T>
void __stcs(T* at, T value) { *at = value; }

inline float __fdividef(float a, float b) { return a * (1 / b); }
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __ffs(unsigned x) { return __builtin_ffs(x); }

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  unsigned result = 0;
  for (int i = 0; i < 4; i++) result |= ((1ull * high << 32 | low) >> 8 * (selector >> 4 * i & 7) & 255) << 8 * i;
  return result;
}
