// `vectorized<function>(arguments...)` runs an INLINE function as compiled for the widest vectors that the processor
// has. `target_clones` would do the same, but only with GCC 12 or later and only on glibc.
#pragma once

enum class Vectors { kBaseline, kAvx2, kAvx512 };

#ifdef __x86_64__

inline Vectors widest_vectors() {
  static const Vectors widest = [] {
    __builtin_cpu_init();
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("bmi2")) return Vectors::kBaseline;
    const bool has_avx512 = __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") &&
                            __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512cd");
    return has_avx512 ? Vectors::kAvx512 : Vectors::kAvx2;
  }();
  return widest;
}

template <auto function, class... Arguments>
__attribute__((target("avx2,bmi,bmi2,lzcnt,popcnt"), flatten)) auto with_avx2(Arguments&&... arguments) {
  return function(arguments...);
}

template <auto function, class... Arguments>
__attribute__((target("avx512vl,avx512bw,avx512dq,avx512cd,bmi,bmi2,lzcnt,popcnt"), flatten)) auto with_avx512(
    Arguments&&... arguments) {
  return function(arguments...);
}

template <auto function, class... Arguments>
auto vectorized(Arguments&&... arguments) {
  if (widest_vectors() == Vectors::kAvx512) return with_avx512<function>(arguments...);
  return widest_vectors() == Vectors::kAvx2 ? with_avx2<function>(arguments...) : function(arguments...);
}

#else

inline Vectors widest_vectors() { return Vectors::kBaseline; }

template <auto function, class... Arguments>
auto vectorized(Arguments&&... arguments) {
  return function(arguments...);
}

#endif

inline bool has_wide_vectors() { return widest_vectors() != Vectors::kBaseline; }
