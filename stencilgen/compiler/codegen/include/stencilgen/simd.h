// GTScript's operators on vectors of W lanes, in the vector extensions of GCC and Clang.
// A vector of bools is a mask: signed integers that are -1 or 0.
#pragma once
#include "scalar.h"

#if defined(__AVX512F__)
#define SG_VECTOR_BYTES 64
#elif defined(__AVX__)
#define SG_VECTOR_BYTES 32
#else
#define SG_VECTOR_BYTES 16
#endif

// A sanitizer sees only plain loads and stores.
#if defined(__AVX__) && !defined(SG_PLAIN_MEMORY)
#define SG_X86_MEMORY 1
#endif

#define SG_LAMBDA __attribute__((always_inline))

namespace sg::simd {

template <class T, int W> struct vector_of { typedef T type __attribute__((vector_size(sizeof(T) * W))); };
template <class T, int W> using vec = typename vector_of<T, W>::type;

template <class T> T unqualified(T);
template <class V> using element = decltype(unqualified(V{}[0]));
template <class V> constexpr int width = sizeof(V) / sizeof(element<V>);
template <class V> constexpr bool is_float = element<V>(0.5) != 0;
template <class V> using mask_for = decltype(V{} < V{});

// The lanes in a vector of the widest type that a loop uses.
template <int ElementBytes, int MostBytes>
constexpr int lanes_of = (MostBytes < SG_VECTOR_BYTES ? MostBytes : SG_VECTOR_BYTES) / ElementBytes;

template <int... N> struct indices {};
template <int W, int... N> struct count_to : count_to<W - 1, W - 1, N...> {};
template <int... N> struct count_to<0, N...> { using type = indices<N...>; };

// The vector {f(0), f(1), ...}.
template <class V, class F, int... N> SG_INLINE V generate(F f, indices<N...>) { return V{element<V>(f(N))...}; }
template <class V, class F> SG_INLINE V generate(F f) { return generate<V>(f, typename count_to<width<V>>::type{}); }

template <int W, class T> SG_INLINE vec<T, W> splat(T x) { return x - vec<T, W>{}; }
template <class M> SG_INLINE M splat_mask(bool x) { return M{} - element<M>(x); }
template <int W, class T> SG_INLINE vec<T, W> count_from(T first) {
  return splat<W>(first) + generate<vec<T, W>>([](int n) SG_LAMBDA { return n; });
}

// The first bytes of a vector as another one, with zeros beyond them.
template <class Result, class V> SG_INLINE Result first_bytes(V x) {
  if constexpr (sizeof(V) < 16) {
    uint64_t word = 0;
    __builtin_memcpy(&word, &x, sizeof x);
    return (Result)vec<uint64_t, 2>{word, 0};
  } else {
    Result result;
    __builtin_memcpy(&result, &x, sizeof result);
    return result;
  }
}

// Converts each lane. Between sizes that differ more than twofold, as a bool's and a mask's do, g++ would take them one by one.
template <class Result, class V> SG_INLINE Result convert_lanes(V x) {
#if defined(__AVX2__) && !defined(__clang__)
  constexpr int from = sizeof(element<V>), to = sizeof(element<Result>), bytes = width<V> * (from > to ? from : to);
  if constexpr ((from > 2 * to || to > 2 * from) && bytes >= 16 && bytes <= SG_VECTOR_BYTES) {
    using Bytes = vec<char, 16>;
    if constexpr (is_float<V> || is_float<Result>) {
      return convert_lanes<Result>(convert_lanes<vec<int32_t, width<V>>>(x));
    } else if constexpr (to > from) {
      constexpr bool is_signed = element<V>(-1) < 0;
      Result wide;
#define SG_WIDEN(from_bytes, to_bytes, sizes)                                                            \
  if constexpr (from == from_bytes && to == to_bytes) {                                                  \
    if constexpr (is_signed) asm("vpmovsx" sizes " %1, %0" : "=x"(wide) : "x"(first_bytes<Bytes>(x)));   \
    else asm("vpmovzx" sizes " %1, %0" : "=x"(wide) : "x"(first_bytes<Bytes>(x)));                       \
  }
      SG_WIDEN(1, 4, "bd") SG_WIDEN(1, 8, "bq") SG_WIDEN(2, 8, "wq")
      return wide;
    } else if constexpr (bytes == 64) {
      Bytes narrow;
      if constexpr (from == 4) asm("vpmovdb %1, %0" : "=x"(narrow) : "v"(x));
      else if constexpr (to == 1) asm("vpmovqb %1, %0" : "=x"(narrow) : "v"(x));
      else asm("vpmovqw %1, %0" : "=x"(narrow) : "v"(x));
      return first_bytes<Result>(narrow);
    } else {
      using All = vec<char, bytes>;
      const All places = generate<All>([](int n) SG_LAMBDA { return (n / to * from + n % to) % bytes; });
      return first_bytes<Result>(__builtin_shuffle((All)x, places));
    }
  }
#endif
  return __builtin_convertvector(x, Result);
}

template <class M, class V> SG_INLINE M mask(V x) { return convert_lanes<M>(x); }
// `b` takes the type of `a`, since clang has several types for masks of one width.
template <class M, class V> SG_INLINE V select(M m, V a, decltype(a) b) { return mask<mask_for<V>>(m) < 0 ? a : b; }

template <class M> SG_INLINE bool any(M m) {
#ifdef __AVX__
  if constexpr (sizeof(M) == 32) return !__builtin_ia32_ptestz256((vec<long long, 4>)m, (vec<long long, 4>)m);
#endif
#ifdef __AVX512F__
  if constexpr (sizeof(M) == 64) {
    unsigned short bits;
    asm("vptestmd %1, %1, %0" : "=k"(bits) : "v"(m));
    return bits != 0;
  }
#endif
  element<M> all = 0;
  for (int n = 0; n < width<M>; ++n) all |= m[n];
  return all != 0;
}

template <class T, class V> SG_INLINE vec<T, width<V>> convert(V x) {
  using Result = vec<T, width<V>>;
#if defined(__AVX2__) && !defined(__AVX512DQ__)
  // No instruction converts between doubles and 64-bit integers. Added to this, one below 2**51 is the low bits.
  if constexpr (sizeof(V) == 32 && sizeof(Result) == 32 && sizeof(T) == 8 && is_float<V> != is_float<Result>) {
    constexpr double shift = 0x1.8p52;
    constexpr int64_t shift_bits = 0x4338000000000000, limit = int64_t(1) << 51;
    if constexpr (is_float<V>) {
      const V whole = __builtin_ia32_roundpd256(x, 11);
      if (__builtin_expect(!any(~((whole < double(limit)) & (whole > double(-limit)))), 1)) return (Result)(whole + shift) - shift_bits;
    } else {
      if (__builtin_expect(!any((x + limit) & -2 * limit), 1)) return (Result)(x + shift_bits) - shift;
    }
  }
#endif
  Result result = convert_lanes<Result>(x);
#ifndef __clang__
  if constexpr (is_float<V> && !is_float<Result>) {  // hidden for the reason that `to_integer` gives
#ifdef __x86_64__
    if constexpr (sizeof result >= 16 && sizeof result <= SG_VECTOR_BYTES) asm("" : "+x"(result));
    else
#endif
      asm("" : "+m"(result));
  }
#endif
  return result;
}

// Memory. `lanes` is `all` in a full vector, and the number of lanes in use at the end of a row.

struct all {};
template <class Lanes> constexpr bool is_all = false;
template <> inline constexpr bool is_all<all> = true;

template <int W, int Unroll = 1, class Body> SG_INLINE void for_lanes(int64_t start, int64_t stop, Body body) {
  if constexpr (Unroll > 1)
    for (; start + Unroll * W <= stop; start += Unroll * W)
#pragma GCC unroll 16
      for (int n = 0; n < Unroll; ++n) body(start + n * W, all{});
  for (; start + W <= stop; start += W) body(start, all{});
  if (start < stop) body(start, int(stop - start));
}

// The lanes from `first` up to the next aligned vector. 0 unless that pays, and a point may be done twice.
template <int W, class T> SG_INLINE int64_t shift_to_align(const T* first, int64_t count, bool may_repeat) {
  constexpr int shortest_row = 24;  // in vectors; the shift costs one more
  return may_repeat && count >= shortest_row * W ? -(uintptr_t(first) / sizeof(T)) % W : 0;
}

// With a `shift`, the first and the last whole vector overlap their neighbours, and all between are aligned.
// The same points are in whole vectors as without it, so that no rounding depends on an address.
template <int W, class Body> SG_INLINE void for_lanes(int64_t start, int64_t stop, int64_t shift, Body body) {
  const int64_t last = stop - uint64_t(stop - start) % W - W;
  for (int64_t end = shift ? start : last, at = start; start <= last;) {
    for (; at <= end; at += W) body(at, all{});
    if (at == last + W) break;
    at = end == start ? start + shift : last;
    end = last;
  }
  if (last + W < stop) body(last + W, int(stop - last - W));
}

// The mask of the lanes that are in use.
template <class M> SG_INLINE M in_use(all) { return ~M{}; }
template <class M> SG_INLINE M in_use(int count) { return count_from<width<M>>(element<M>(0)) < element<M>(count); }

// An argument for a math library, with 1 in the lanes that are not needed. Odd values send it down slow paths.
template <class V, class M> SG_INLINE V padded(V x, M needed) { return select(needed, x, V{} + 1); }
template <class V> SG_INLINE V padded(V x, all) { return x; }
template <class V> SG_INLINE V padded(V x, int count) {
  return count_from<width<V>>(element<V>(0)) < element<V>(count) ? x : V{} + 1;
}

template <int W, class T> SG_INLINE vec<T, W> load(const T* p, int64_t stride, all) {
  if (stride != 1) return generate<vec<T, W>>([&](int n) SG_LAMBDA { return p[n * stride]; });
  vec<T, W> x;
  __builtin_memcpy(&x, p, sizeof x);
  return x;
}

template <class T, class V> SG_INLINE void store(T* p, int64_t stride, V x, all) {
  if (stride == 1) {
    typedef V unaligned __attribute__((aligned(sizeof(T))));
    *reinterpret_cast<unaligned*>(p) = x;
  } else {
#pragma GCC unroll 16
    for (int n = 0; n < width<V>; ++n) p[n * stride] = x[n];
  }
}

// For the instructions that mask 4 bytes at a time: true for the first `count` elements of type T.
template <class T, int Words> SG_INLINE vec<int, Words> first_words(int count) {
  return count_from<Words>(0) < int(count * sizeof(T) / 4);
}

template <int W, class T> static __attribute__((noinline)) void load_some(T* to, const T* p, int64_t stride, int count) {
  for (int n = 0; n < W; ++n) to[n] = p[n < count ? n * stride : 0];
}

template <class T> static __attribute__((noinline)) void store_some(T* p, int64_t stride, const T* from, int count) {
  for (int n = 0; n < count; ++n) p[n * stride] = from[n];
}

template <int W, class T> SG_INLINE vec<T, W> load(const T* p, int64_t stride, int count) {
  using V = vec<T, W>;
#ifdef SG_X86_MEMORY
  if (sizeof(T) >= 4 && stride == 1) {
    if constexpr (sizeof(V) == 16) return (V)__builtin_ia32_maskloadps((const vec<float, 4>*)p, first_words<T, 4>(count));
    if constexpr (sizeof(V) == 32) return (V)__builtin_ia32_maskloadps256((const vec<float, 8>*)p, first_words<T, 8>(count));
#ifdef __AVX512F__
    if constexpr (sizeof(V) == 64)
      return (V)__builtin_ia32_loadups512_mask((const float*)p, vec<float, 16>{}, (1u << (count * sizeof(T) / 4)) - 1);
#endif
  }
#endif
  T values[W];
  load_some<W>(values, p, stride, count);
  return load<W>(values, 1, all{});
}

template <class T, class V> SG_INLINE void store(T* p, int64_t stride, V x, int count) {
#ifdef SG_X86_MEMORY
  if (sizeof(T) >= 4 && stride == 1) {
    if constexpr (sizeof(V) == 16)
      return __builtin_ia32_maskstoreps((vec<float, 4>*)p, first_words<T, 4>(count), (vec<float, 4>)x);
    if constexpr (sizeof(V) == 32)
      return __builtin_ia32_maskstoreps256((vec<float, 8>*)p, first_words<T, 8>(count), (vec<float, 8>)x);
#ifdef __AVX512F__
    if constexpr (sizeof(V) == 64)
      return __builtin_ia32_storeups512_mask((float*)p, (vec<float, 16>)x, (1u << (count * sizeof(T) / 4)) - 1);
#endif
  }
#endif
  T values[width<V>];
  store(values, 1, x, all{});
  store_some(p, stride, values, count);
}

// Whether the lanes have neighbouring elements of a table, as they mostly do in a roll or an interpolation.
template <int W> SG_INLINE bool are_neighbours(int64_t stride, vec<int64_t, W> indices, int64_t step) {
  const bool is_table_row = __builtin_constant_p(stride) && stride == 0 && step == 1;
  return is_table_row && __builtin_expect(!any(indices ^ count_from<W>(indices[0])), 1);
}

// Whether the lanes have one level of neighbouring columns, as they mostly do where a model's fields are smooth.
template <int W> SG_INLINE bool are_level(int64_t stride, vec<int64_t, W> indices) {
  return __builtin_constant_p(stride) && stride == 1 && !any(indices ^ indices[0]);
}

// Lane n reads p[n * stride + indices[n] * step].
template <int W, class T> SG_INLINE vec<T, W> gather(const T* p, int64_t stride, vec<int64_t, W> indices, int64_t step, all) {
  if (are_neighbours<W>(stride, indices, step)) return load<W>(p + indices[0], 1, all{});
  if (are_level<W>(stride, indices)) return load<W>(p + indices[0] * step, 1, all{});
#if defined(SG_X86_MEMORY) && defined(__AVX512F__) && !defined(__SSE4A__)  // AMD's gathers are slower than loads
  if constexpr (sizeof(T) == 8 && W == 8) {
    const auto places = (vec<long long, W>)(indices * step + count_from<W>(int64_t(0)) * stride);
    return (vec<T, W>)__builtin_ia32_gatherdiv8df(vec<double, W>{}, p, places, -1, 8);
  }
#endif
  return generate<vec<T, W>>([&](int n) SG_LAMBDA { return p[n * stride + indices[n] * step]; });
}
template <int W, class T>
static __attribute__((noinline, pure)) vec<T, W> gather(const T* p, int64_t stride, vec<int64_t, W> indices, int64_t step, int count) {
  return generate<vec<T, W>>([&](int n) SG_LAMBDA { return n < count ? p[n * stride + indices[n] * step] : T(1); });
}

// Stores only the lanes of a mask. The others get back what they held, which no other thread may change.
template <class M, class T, class V, class Lanes> SG_INLINE void store_where(M m, T* p, int64_t stride, V x, Lanes lanes) {
  store(p, stride, select(m, x, load<width<V>>(p, stride, lanes)), lanes);
}

// Lane n writes p[n * stride + indices[n] * step], if it is in the mask.
template <class M, class T, class V, class Lanes>
SG_INLINE void scatter(M m, T* p, int64_t stride, vec<int64_t, width<V>> indices, int64_t step, V x, Lanes lanes) {
  m &= in_use<M>(lanes);
#pragma GCC unroll 16
  for (int n = 0; n < width<V>; ++n)
    if (m[n]) p[n * stride + indices[n] * step] = x[n];
}

// A store that bypasses the cache if `streams`, which requires unit stride. The instruction faults off a
// multiple of 16 bytes, where a tile of an odd width may start.
template <class T, class V> SG_INLINE void stream(bool, T* p, int64_t stride, V x, int count) {
  store(p, stride, x, count);
}
template <class T, class V> SG_INLINE void stream([[maybe_unused]] bool streams, T* p, int64_t stride, V x, all) {
#ifdef SG_X86_MEMORY
  if constexpr (sizeof(V) >= 16) {
    if (streams && uintptr_t(p) % sizeof(V) == 0) {
      asm("vmovntps %1, %0" : "=m"(*reinterpret_cast<V*>(p)) : "v"(x));
      return;
    }
    if (streams && uintptr_t(p) % 16 == 0) {
      using Piece = vec<T, 16 / sizeof(T)>;
#pragma GCC unroll 4
      for (int at = 0; at < width<V>; at += width<Piece>) {
        const Piece piece = generate<Piece>([&](int n) SG_LAMBDA { return x[at + n]; });
        asm("vmovntps %1, %0" : "=m"(*reinterpret_cast<Piece*>(p + at)) : "x"(piece));
      }
      return;
    }
  }
#endif
  store(p, stride, x, all{});
}

// Streaming pays where it fills whole cache lines: rows that are long, or that end on a whole vector.
template <class T, class... Strides> SG_INLINE bool can_stream(T* p, int64_t count, int64_t stride, Strides... others) {
  const int64_t bytes = count * sizeof(T);
  const bool is_aligned = (uintptr_t(p) | ... | uintptr_t(others * sizeof(T))) % 16 == 0;
  return stride == 1 && is_aligned && (bytes >= 1024 || bytes % SG_VECTOR_BYTES == 0);
}

SG_INLINE void finish_streams() {
#ifdef SG_X86_MEMORY
  asm volatile("sfence" ::: "memory");
#endif
}

// Faults.

template <class V> SG_INLINE auto strays(V index, int64_t first, int64_t last) {
  using Unsigned = vec<uint64_t, width<V>>;
  return Unsigned(index - first) > uint64_t(last - first);
}

// Unlike an array's range, this one may be empty.
template <class V> SG_INLINE bool any_outside(V index, int64_t first, int64_t last) {
  return any((index < first) | (index > last));
}

template <class V> static __attribute__((noinline, cold)) void report_some(Mailbox mailbox, V numbers, int count) {
  for (int n = 0; n < count; ++n) mailbox.report(numbers[n]);
}
template <class V> SG_INLINE void report(Mailbox mailbox, V numbers, int count) {
  if (any(numbers)) report_some(mailbox, numbers, count);
}
template <class V> SG_INLINE void report(Mailbox mailbox, V numbers, all) { report(mailbox, numbers, width<V>); }

// Operators.

template <class V> SG_INLINE V min(V a, V b) { return (b < a) | (b != b) ? b : a; }
template <class V> SG_INLINE V max(V a, V b) { return (b > a) | (b != b) ? b : a; }
template <class V> SG_INLINE auto isnan(V x) { return x != x; }
template <class V> SG_INLINE V clamp(V x, int64_t low, int64_t high) {
  return min(max(x, splat<width<V>>(low)), splat<width<V>>(high));
}

// x / divisor, where high + low is the reciprocal. Only a fused multiply-add gives the same bits.
template <class V> SG_INLINE V divide(V x, double divisor, [[maybe_unused]] double high, [[maybe_unused]] double low) {
#ifdef __FMA__
  if constexpr (sizeof(V) >= 16) {
    V result = x * low;
    asm("vfmadd231pd %2, %1, %0" : "+v"(result) : "v"(x), "vm"(splat<width<V>>(high)));
    return result;
  }
#endif
  return x / divisor;
}
template <class V> SG_INLINE V abs(V x) {
  if constexpr (is_float<V>) return (V)((mask_for<V>)x & ~(mask_for<V>)(-V{}));
  else return x < 0 ? -x : x;
}
template <class V> SG_INLINE V sign(V x) { return x != x ? x : x > 0 ? V{} + 1 : x < 0 ? V{} - 1 : V{}; }
template <class V> SG_INLINE auto isinf(V x) { return abs(x) == infinity<element<V>>(); }
template <class V> SG_INLINE auto isfinite(V x) { return abs(x) < infinity<element<V>>(); }

#define SG_EACH_LANE(name)                                               \
  template <class V, class... Rest> SG_INLINE V name(V x, Rest... rest) { \
    return generate<V>([&](int n) SG_LAMBDA { return sg::name(x[n], rest[n]...); }); \
  }

// The same for a costly function. Inlined, its lanes would gain nothing, and could take minutes to compile.
#define SG_EACH_LANE_APART(name, scalar)                                                                   \
  template <class V, class... Rest> static __attribute__((noinline, const)) V name(V x, Rest... rest) {    \
    return generate<V>([&](int n) SG_LAMBDA { return sg::scalar(x[n], rest[n]...); });                     \
  }
#define SG_LIBRARY_FUNCTION(name) SG_EACH_LANE_APART(name, name)

#ifdef __AVX__
// `narrow` and `wide` name the instruction for up to 32 and for 64 bytes; `mode` is its first operand, if any.
#define SG_INSTRUCTION(name, narrow, wide, mode)                                                       \
  template <class V> SG_INLINE V name(V x) {                                                           \
    constexpr bool is_double = sizeof(element<V>) == 8;                                                \
    if constexpr (sizeof(V) < 16) return generate<V>([&](int n) SG_LAMBDA { return sg::name(x[n]); }); \
    else if constexpr (sizeof(V) == 64 && is_double) asm(wide "pd " mode "%0, %0" : "+v"(x));          \
    else if constexpr (sizeof(V) == 64) asm(wide "ps " mode "%0, %0" : "+v"(x));                       \
    else if constexpr (is_double) asm(narrow "pd " mode "%0, %0" : "+x"(x));                           \
    else asm(narrow "ps " mode "%0, %0" : "+x"(x));                                                    \
    return x;                                                                                          \
  }
#else
#define SG_INSTRUCTION(name, narrow, wide, mode) SG_EACH_LANE(name)
#endif

SG_INSTRUCTION(sqrt, "vsqrt", "vsqrt", "")
SG_INSTRUCTION(round, "vround", "vrndscale", "$8, ")
SG_INSTRUCTION(floor, "vround", "vrndscale", "$9, ")
SG_INSTRUCTION(ceil, "vround", "vrndscale", "$10, ")
SG_INSTRUCTION(trunc, "vround", "vrndscale", "$11, ")
SG_EACH_LANE(round_away_from_zero)
SG_EACH_LANE(left_shift)
SG_EACH_LANE(right_shift)

template <class V> SG_INLINE V bit_and(V a, V b) { return a & b; }
template <class V> SG_INLINE V bit_or(V a, V b) { return a | b; }
template <class V> SG_INLINE V bit_xor(V a, V b) { return a ^ b; }
template <class V> SG_INLINE V copysign(V x, V y) {
  using Bits = mask_for<V>;
  return (V)((Bits)abs(x) | ((Bits)y & (Bits)(-V{})));
}

SG_EACH_LANE_APART(mod_by_division, mod)
SG_EACH_LANE_APART(floor_div_by_division, floor_div)

// A division by a constant integer is a product, if it is inlined.
template <class V> SG_INLINE bool is_constant_integer(V x) { return !is_float<V> && __builtin_constant_p(x[0]); }

// Indices and places that wrap round are seldom more than one period away, and then need no division.
template <class V> SG_INLINE V mod(V a, V b) {
  const V period = b > 0 ? b : V{};
  const V near = a + (a < 0 ? period : a >= period ? -period : V{});
  if (!any(~((near >= 0) & (near < period)))) return abs(near);
  if (!is_constant_integer(b)) return mod_by_division(a, b);
  return generate<V>([&](int n) SG_LAMBDA { return sg::mod(a[n], b[n]); });
}

// Rounding cannot carry a quotient past a whole number, so the floor of one that is not whole is exact.
template <class V> SG_INLINE V floor_div(V a, V b) {
  if constexpr (is_float<V>) {
    constexpr element<V> largest = sizeof(element<V>) == 4 ? 0x1p20 : 0x1p49;  // beyond it, NumPy's is inexact
    const V quotient = a / b, whole = floor(quotient);
    if (!any(~((whole != quotient) & (abs(quotient) < largest)))) return whole;
  }
  if (!is_constant_integer(b)) return floor_div_by_division(a, b);
  return generate<V>([&](int n) SG_LAMBDA { return sg::floor_div(a[n], b[n]); });
}

// Library functions, lane by lane: the same bits as scalar code gives.
#define SG_COMMON_FUNCTIONS(X) X(sin) X(cos) X(exp) X(log)
#define SG_NEWER_FUNCTIONS(X) \
  X(tan) X(asin) X(acos) X(atan) X(sinh) X(cosh) X(tanh) X(asinh) X(acosh) X(atanh) X(cbrt) X(log10) X(erf) X(erfc) \
  X(exp2) X(expm1) X(log2) X(log1p)
SG_COMMON_FUNCTIONS(SG_LIBRARY_FUNCTION)
SG_NEWER_FUNCTIONS(SG_LIBRARY_FUNCTION)
SG_LIBRARY_FUNCTION(pow)
SG_LIBRARY_FUNCTION(atan2)
SG_LIBRARY_FUNCTION(hypot)
SG_LIBRARY_FUNCTION(gamma)

}  // namespace sg::simd
