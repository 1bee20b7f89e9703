// All that a GPU kernel needs.
#pragma once
#include "scalar.h"

namespace sg {

// The levels that the stages of a sweep read. Outside them an array may have no memory.
template <class Index> struct Levels {
  Index start = 1 << 30, stop = -(1 << 30);

  __device__ Levels with(Index first, Index last, Index offset) const {
    return first < last ? Levels{lesser(start, first + offset), greater(stop, last + offset)} : *this;
  }
  __device__ bool has(Index k) const { return k >= start && k < stop; }
  __device__ bool any() const { return start < stop; }
};

// x / divisor, where high + low is the reciprocal.
SG_INLINE double divide(double x, double, double high, double low) { return __fma_rn(x, high, __dmul_rn(x, low)); }

SG_INLINE void prefetch(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

// Sets an argument from a word, in which every float is a double.
template <class T> SG_INLINE void take(T& argument, int64_t word) {
  const union { int64_t integer; double real; } value{word};
  argument = T(0.5) == 0.5 ? T(value.real) : T(word);
}
template <class T> SG_INLINE void take(T*& argument, int64_t word) { argument = reinterpret_cast<T*>(word); }

template <class T> SG_INLINE void assume_global(T) {}
template <class T> SG_INLINE void assume_global(T* address) {
#ifdef __CUDA_ARCH__
  __builtin_assume(__isGlobal(address));
#endif
}

// With `words`, a kernel runs only if the first is not 0, and the others replace its arguments.
template <class... T> SG_INLINE bool take_arguments(const int64_t* words, T&... arguments) {
  bool runs = true;
  if (words) {
    runs = *words;
    (take(arguments, *++words), ...);
  }
  (assume_global(arguments), ...);
  return runs;
}

template <class T> SG_INLINE void atomic_add(T& target, T x) { atomicAdd(&target, x); }
SG_INLINE void atomic_add(int64_t& target, int64_t x) { atomicAdd(reinterpret_cast<unsigned long long*>(&target), (unsigned long long)x); }

// Moves each level of a ring in registers one place back.
template <int LevelSize, class T, int Size> SG_INLINE void age(T (&ring)[Size]) {
#pragma unroll
  for (int n = Size - 1; n >= LevelSize; --n) ring[n] = ring[n - LevelSize];
}

}  // namespace sg

#ifdef __CUDACC_RTC__
// What DaCe's own header would give the code round a kernel.
template <class A, class B> __device__ constexpr int64_t Min(A a, B b) { return b < a ? b : a; }
template <class A, class B> __device__ constexpr int64_t Max(A a, B b) { return b > a ? b : a; }
namespace dace {
using bool_ = bool;
}
#endif
