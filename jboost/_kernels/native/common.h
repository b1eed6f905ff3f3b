// Types and small functions for both the C++ and the CUDA kernels. NVRTC has no standard library.
#pragma once

#ifdef __CUDACC__
#define INLINE __device__ __forceinline__
#else
#include <math.h>
#include <string.h>
#define INLINE inline __attribute__((always_inline))
#define EXPORT extern "C" __attribute__((visibility("default")))
#endif

using i64 = long long;
using u64 = unsigned long long;
using u32 = unsigned;
using u16 = unsigned short;
using u8 = unsigned char;

constexpr int kTile = 32;  // features that lie side by side in the bin matrix
constexpr u32 kNoValue = ~0u;
constexpr float kLargestFloat = 3.402823466e38f;
constexpr float kSmallestFloat = 1.175494351e-38f;

template <class To, class From>
INLINE To bits_as(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

template <class T>
INLINE T lesser(T a, T b) { return b < a ? b : a; }

template <class T>
INLINE T greater(T a, T b) { return b > a ? b : a; }

INLINE i64 ceil_div(i64 a, i64 b) { return (a + b - 1) / b; }

INLINE float infinity() { return bits_as<float>(0x7f800000u); }

// Returns x * 2^power, rounded once, as in _numerics/exact.py.
INLINE float times_power_of_two(double x, int power) { return float(x * bits_as<double>(u64(power + 1023) << 52)); }

INLINE int bit_length(u64 x) {
#ifdef __CUDACC__
  return 64 - __clzll(x);
#else
  return x ? 64 - __builtin_clzll(x) : 0;
#endif
}

// Returns the last i in [0, n) with sorted[i * stride] <= x, or 0.
template <class T>
INLINE int last_at_most(const T* sorted, int n, T x, int stride = 1) {
  int low = 0;
  while (n > 1) {
    const int half = n / 2;
    low += sorted[(low + half) * stride] <= x ? half : 0;
    n -= half;
  }
  return low;
}

// Turns floats into unsigned integers that sort as they do.
INLINE u32 ordered_bits(float x) {
  const u32 bits = bits_as<u32>(x);
  return bits >> 31 ? ~bits : bits | 0x80000000u;
}

INLINE float from_ordered_bits(u32 key) { return bits_as<float>(key >> 31 ? key & 0x7fffffffu : ~key); }

// Counter-based random draws, which repeat `mix`, `unmix` and `draw` of _numerics/draws.py.
INLINE u32 mix(u32 x) {
  x = (x ^ x >> 16) * 0x85ebca6bu;
  x = (x ^ x >> 13) * 0xc2b2ae35u;
  return x ^ x >> 16;
}

INLINE u32 unmix(u32 x) {
  x = (x ^ x >> 16) * 0x7ed1b41du;
  x = (x ^ x >> 13 ^ x >> 26) * 0xa5cb9243u;
  return x ^ x >> 16;
}

INLINE u32 draw(u32 seed, u32 index) { return mix(mix(index + 0x9e3779b9u) ^ seed); }

// Makes a feature value normal and finite from above, as `canonical` in tables.py does. NaN stays NaN.
INLINE float canonical(float x) { return fabsf(x) < kSmallestFloat ? 0.f : lesser(x, kLargestFloat); }

// A gradient and a Hessian sum in fixed point: one histogram cell.
struct alignas(16) Sums {
  i64 grad, hess;
};

INLINE Sums operator+(Sums a, Sums b) { return {a.grad + b.grad, a.hess + b.hess}; }
INLINE Sums operator-(Sums a, Sums b) { return {a.grad - b.grad, a.hess - b.hess}; }
INLINE bool is_empty(Sums a) { return !(a.grad | a.hess); }
