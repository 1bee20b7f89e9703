// GTScript's operators on single values, for the CPU and the GPU alike.
#pragma once

#ifdef __CUDACC_RTC__
typedef signed char int8_t;
typedef unsigned char uint8_t;
typedef short int16_t;
typedef int int32_t;
typedef long int64_t;
typedef unsigned long uint64_t;
#else
#include <stdint.h>
#endif

#ifdef __CUDACC__
#define SG_INLINE __device__ __forceinline__
#define SG_METHOD SG_INLINE
#define SG_LIBM(name) ::name
#else
#define SG_INLINE static inline __attribute__((always_inline))
#define SG_METHOD __attribute__((always_inline))
#define SG_LIBM(name) __builtin_##name
#endif

namespace sg {

// A GPU's kernel that uses very many long functions calls them, since inlining all takes quadratic time.
#ifdef SG_CALLS_LONG_FUNCTIONS
#define SG_LONG static __device__ __noinline__
#else
#define SG_LONG SG_INLINE
#endif

#define SG_FUNCTION(name, c_name)                              \
  SG_KIND double name(double x) { return SG_LIBM(c_name)(x); } \
  SG_KIND float name(float x) { return SG_LIBM(c_name##f)(x); }
#define SG_KIND SG_INLINE
SG_FUNCTION(abs, fabs)
SG_FUNCTION(sqrt, sqrt)
SG_FUNCTION(floor, floor)
SG_FUNCTION(ceil, ceil)
SG_FUNCTION(trunc, trunc)
SG_FUNCTION(round, rint)
SG_FUNCTION(round_away_from_zero, round)
#undef SG_KIND
#define SG_KIND SG_LONG
SG_FUNCTION(sin, sin)
SG_FUNCTION(cos, cos)
SG_FUNCTION(tan, tan)
SG_FUNCTION(asin, asin)
SG_FUNCTION(acos, acos)
SG_FUNCTION(atan, atan)
SG_FUNCTION(sinh, sinh)
SG_FUNCTION(cosh, cosh)
SG_FUNCTION(tanh, tanh)
SG_FUNCTION(asinh, asinh)
SG_FUNCTION(acosh, acosh)
SG_FUNCTION(atanh, atanh)
SG_FUNCTION(cbrt, cbrt)
SG_FUNCTION(exp, exp)
SG_FUNCTION(log, log)
SG_FUNCTION(log10, log10)
SG_FUNCTION(exp2, exp2)
SG_FUNCTION(expm1, expm1)
SG_FUNCTION(log2, log2)
SG_FUNCTION(log1p, log1p)
SG_FUNCTION(gamma, tgamma)
SG_FUNCTION(erf, erf)
SG_FUNCTION(erfc, erfc)
#undef SG_KIND
#undef SG_FUNCTION

#ifdef __CUDACC__
template <class T> SG_INLINE T infinity() { return T(__int_as_float(0x7f800000)); }
template <class T> SG_INLINE T nan() { return T(__int_as_float(0x7fc00000)); }
#else
template <class T> SG_INLINE T infinity() { return T(__builtin_inff()); }
template <class T> SG_INLINE T nan() { return T(__builtin_nanf("")); }
#endif

// g++ 12 turns 0.0 - x into -x where x cannot be -0.0, which is wrong for x = 0. So it must not see a zero.
template <class T> SG_INLINE T zero() {
  T value = 0;
#if !defined(__CUDACC__) && !defined(__clang__)
#ifdef __x86_64__
  asm("" : "+x"(value));
#else
  asm("" : "+g"(value));
#endif
#endif
  return value;
}

// g++ 12 turns double(int64_t(x)) into trunc(x), which is -0.0 for x = -0.3. So it must not see the way back.
template <class T, class Float> SG_INLINE T to_integer(Float x) {
  T value = T(x);
#if !defined(__CUDACC__) && !defined(__clang__)
  asm("" : "+r"(value));
#endif
  return value;
}

// Integers wrap round. Signed overflow is undefined in C++, so they compute as unsigned ones.
template <class T> SG_INLINE T wrap(uint64_t x) {
#ifdef __CUDA_ARCH__
  // CUDA 13.0 negates a 16-bit integer in 32 bits and forgets to wrap it, unless it cannot see the operation.
  if constexpr (sizeof(T) < 4) {
    int word = int(x);
    asm("" : "+r"(word));
    return T(word);
  }
#endif
  return T(x);
}
template <class T> SG_INLINE T add(T a, T b) { return wrap<T>(uint64_t(a) + uint64_t(b)); }
template <class T> SG_INLINE T sub(T a, T b) { return wrap<T>(uint64_t(a) - uint64_t(b)); }
template <class T> SG_INLINE T mul(T a, T b) { return wrap<T>(uint64_t(a) * uint64_t(b)); }

// An operand of a comparison. NVIDIA's assembler can lose a negation when it fuses two 32-bit minima or
// maxima (https://github.com/pytorch/pytorch/issues/190973), so users' integers are compared in 64 bits.
template <class T> SG_INLINE auto ordered(T x) {
#ifdef __CUDA_ARCH__
  if constexpr (sizeof(T) < 8 && T(0.5) == 0) {
    int64_t wide = x;
    asm("" : "+l"(wide));
    return wide;
  } else
#endif
    return x;
}

template <class T> SG_INLINE T abs(T x) { return ordered(x) < 0 ? sub(T(0), x) : x; }

template <class T> SG_INLINE bool isnan(T x) { return x != x; }
template <class T> SG_INLINE bool isinf(T x) { return abs(x) == infinity<T>(); }
template <class T> SG_INLINE bool isfinite(T x) { return abs(x) < infinity<T>(); }

template <class T> SG_INLINE T sign(T x) { return x != x ? x : T(int(ordered(x) > 0) - int(ordered(x) < 0)); }

// NaN wins.
template <class T> SG_INLINE T min(T a, T b) { return ordered(b) < ordered(a) || b != b ? b : a; }
template <class T> SG_INLINE T max(T a, T b) { return ordered(b) > ordered(a) || b != b ? b : a; }

// For bounds and indices.
template <class T> SG_INLINE T lesser(T a, T b) { return b < a ? b : a; }
template <class T> SG_INLINE T greater(T a, T b) { return b > a ? b : a; }
SG_INLINE int64_t clamp(int64_t x, int64_t low, int64_t high) { return x < low ? low : x > high ? high : x; }

// The remainder has the sign of the divisor.
template <class T> SG_INLINE T mod(T a, T b) {
  if (a >= 0 && a < b) return a;  // as it is for most indices that wrap round
  if (b == 0 || b == -1) return 0;
  const T rest = a % b;
  return rest != 0 && (rest < 0) != (b < 0) ? T(rest + b) : rest;
}
SG_INLINE double mod(double a, double b) {
  const double rest = SG_LIBM(fmod)(a, b);
  return rest == 0 ? SG_LIBM(copysign)(0.0, b) : (rest < 0) != (b < 0) ? rest + b : rest;
}
SG_INLINE float mod(float a, float b) {
  const float rest = SG_LIBM(fmodf)(a, b);
  return rest == 0 ? SG_LIBM(copysignf)(0.0f, b) : (rest < 0) != (b < 0) ? rest + b : rest;
}

// The quotient that goes with `mod`. For floats it has NumPy's roundings and zeros.
template <class T> SG_INLINE T floor_div(T a, T b) {
  if constexpr (T(0.5) == 0) {
    if (b == 0 || b == -1) return mul(a, b);
    return T(a / b - (a % b != 0 && (a < 0) != (b < 0)));
  } else {
    if (b == 0) return a / b;
    const T rest = sizeof(T) == 4 ? T(SG_LIBM(fmodf)(a, b)) : T(SG_LIBM(fmod)(a, b));
    const T quotient = (a - rest) / b - T(rest != 0 && (rest < 0) != (b < 0));
    if (quotient == 0) return T(SG_LIBM(copysign)(0.0, double(a / b)));
    const T whole = floor(quotient);
    return quotient - whole > T(0.5) ? whole + 1 : whole;
  }
}

SG_INLINE double atan2(double y, double x) { return SG_LIBM(atan2)(y, x); }
SG_INLINE float atan2(float y, float x) { return SG_LIBM(atan2f)(y, x); }
SG_LONG double hypot(double x, double y) { return SG_LIBM(hypot)(x, y); }
SG_LONG float hypot(float x, float y) { return SG_LIBM(hypotf)(x, y); }
SG_INLINE double copysign(double x, double y) { return SG_LIBM(copysign)(x, y); }
SG_INLINE float copysign(float x, float y) { return SG_LIBM(copysignf)(x, y); }

template <class T> SG_INLINE T bit_and(T a, T b) { return T(a & b); }
template <class T> SG_INLINE T bit_or(T a, T b) { return T(a | b); }
template <class T> SG_INLINE T bit_xor(T a, T b) { return T(a ^ b); }
// As in NumPy, a count that is negative or too large shifts all bits out.
template <class T> SG_INLINE T left_shift(T a, T count) {
  return uint64_t(count) < 8 * sizeof(T) ? wrap<T>(uint64_t(a) << count) : T(0);
}
template <class T> SG_INLINE T right_shift(T a, T count) {
  return T(a >> (uint64_t(count) < 8 * sizeof(T) ? int(count) : int(8 * sizeof(T) - 1)));
}

// A negative exponent gives the true power, truncated.
template <class T> SG_INLINE T pow(T base, T exponent) {
  if (exponent < 0) return base == 1 ? 1 : base == -1 ? (exponent & 1 ? -1 : 1) : 0;
  T power = 1;
  for (; exponent; exponent >>= 1, base = mul(base, base))
    if (exponent & 1) power = mul(power, base);
  return power;
}
SG_LONG double pow(double a, double b) { return SG_LIBM(pow)(a, b); }
SG_LONG float pow(float a, float b) { return SG_LIBM(powf)(a, b); }

// An array's range is never empty, so one comparison tests both ends.
SG_INLINE bool strays(int64_t index, int64_t first, int64_t last) {
  return uint64_t(index) - uint64_t(first) > uint64_t(last - first);
}
SG_INLINE bool any_outside(int64_t index, int64_t first, int64_t last) { return index < first || index > last; }

// Where a kernel says that it has met a fault: see ir/faults.py. Of several faults, any one stays.
struct Mailbox {
  int64_t address, base;

  SG_METHOD void report(int64_t number) const {
    if (number && address) *reinterpret_cast<volatile int64_t*>(address) = base + number;
  }
};
SG_INLINE Mailbox mailbox_at(int64_t address, int64_t base) { return {address, base}; }

}  // namespace sg
