// Library functions on whole vectors, from glibc's libmvec where it has them, and else lane by lane.
#pragma once
#include "simd.h"

namespace sg::fast {

using namespace sg::simd;

#if defined(__x86_64__) && defined(__GLIBC__)
#define SG_GLIBC_AT_LEAST(minor) (__GLIBC__ > 2 || __GLIBC_MINOR__ >= minor)
#else
#define SG_GLIBC_AT_LEAST(minor) 0
#endif

// The vector function ABI names a variant by its instruction set, its lanes and a `v` for each argument.
#define SG_VARIANT(name, T, W, symbol)                                 \
  extern "C" vec<T, W> symbol(vec<T, W>) __attribute__((const, nothrow)); \
  SG_INLINE vec<T, W> name(vec<T, W> x) { return symbol(x); }
#define SG_VARIANT_OF_TWO(name, T, W, symbol)                                     \
  extern "C" vec<T, W> symbol(vec<T, W>, vec<T, W>) __attribute__((const, nothrow)); \
  SG_INLINE vec<T, W> name(vec<T, W> x, vec<T, W> y) { return symbol(x, y); }

// libmvec takes unusual lanes one by one. Models are full of them: no rain, NaN over land, and the tail of a Gaussian.
// These settle the easy ones first. Like libmvec's they are `const` calls, so that equal ones are made once.
#define SG_SPARING template <auto function, class V> static __attribute__((noinline, const, nothrow)) V
template <class V> SG_INLINE V nans() { return V{} + element<V>(__builtin_nan("")); }

SG_SPARING sparing_exp(V x) {
  const auto is_usual = x > element<V>(sizeof(x[0]) == 8 ? -746 : -104);
  if (!any(~is_usual)) return function(x);
  return select(is_usual, function(padded(x, is_usual)), select(x != x, x, V{}));
}
SG_SPARING sparing_log(V x) {
  if (!any(~(x > 0))) return function(x);
  return select(x > 0, function(padded(x, x > 0)), select(x == 0, V{} - infinity<element<V>>(), nans<V>()));
}
SG_SPARING sparing_pow(V x, V y) {
  if (!any(~(x > 0))) return function(x, y);
  const auto is_fraction = y != simd::trunc(y);
  const auto is_zero = (x == 0) & (y > 0) & (is_fraction | (mask_for<V>(x) == 0));
  const auto is_nan = ((x != x) & (y != 0)) | ((x < 0) & (x > -infinity<element<V>>()) & is_fraction);
  return select(is_zero, V{}, select(is_nan, nans<V>(), function(padded(x, ~(is_zero | is_nan)), y)));
}

#define SG_SPARING_VARIANT(name, T, W, symbol)                            \
  extern "C" vec<T, W> symbol(vec<T, W>) __attribute__((const, nothrow)); \
  SG_INLINE vec<T, W> name(vec<T, W> x) { return sparing_##name<symbol>(x); }
#define SG_SPARING_VARIANT_OF_TWO(name, T, W, symbol)                                \
  extern "C" vec<T, W> symbol(vec<T, W>, vec<T, W>) __attribute__((const, nothrow)); \
  SG_INLINE vec<T, W> name(vec<T, W> x, vec<T, W> y) { return sparing_##name<symbol>(x, y); }

#define SG_16_BYTES(X, name, v) X(name, double, 2, _ZGVbN2##v##_##name) X(name, float, 4, _ZGVbN4##v##_##name##f)
#ifdef __AVX2__
#define SG_32_BYTES(X, name, v) X(name, double, 4, _ZGVdN4##v##_##name) X(name, float, 8, _ZGVdN8##v##_##name##f)
#else
#define SG_32_BYTES(X, name, v)
#endif
#ifdef __AVX512F__
#define SG_64_BYTES(X, name, v) X(name, double, 8, _ZGVeN8##v##_##name) X(name, float, 16, _ZGVeN16##v##_##name##f)
#else
#define SG_64_BYTES(X, name, v)
#endif
#define SG_VARIANTS(X, name, v) using simd::name; SG_16_BYTES(X, name, v) SG_32_BYTES(X, name, v) SG_64_BYTES(X, name, v)
#define SG_FROM_LIBMVEC(name) SG_VARIANTS(SG_VARIANT, name, v)

#if SG_GLIBC_AT_LEAST(23)
SG_FROM_LIBMVEC(sin)
SG_FROM_LIBMVEC(cos)
SG_VARIANTS(SG_SPARING_VARIANT, exp, v)
SG_VARIANTS(SG_SPARING_VARIANT, log, v)
SG_VARIANTS(SG_SPARING_VARIANT_OF_TWO, pow, vv)
#endif
#if SG_GLIBC_AT_LEAST(35)
SG_NEWER_FUNCTIONS(SG_FROM_LIBMVEC)
SG_VARIANTS(SG_VARIANT_OF_TWO, atan2, vv)
SG_VARIANTS(SG_VARIANT_OF_TWO, hypot, vv)
#endif

}  // namespace sg::fast
