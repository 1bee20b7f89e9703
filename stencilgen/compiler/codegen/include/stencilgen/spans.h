// The records of copies and reductions, as runtime/plans/arguments.py writes them, for the CPU and the GPU alike.
#pragma once
#include "scalar.h"

namespace sg {

enum Type : int64_t { bool_type, int8_type, int16_type, int32_type, int64_type, float32_type, float64_type };

// Calls f with a zero of the type.
template <class F> SG_INLINE void with_type(Type type, F f) {
  switch (type) {
    case bool_type: return f(uint8_t());
    case int8_type: return f(int8_t());
    case int16_type: return f(int16_t());
    case int32_type: return f(int32_t());
    case int64_type: return f(int64_t());
    case float32_type: return f(float());
    case float64_type: return f(double());
  }
}

// A number in a register: every float is a double there, and all else an integer.
union Value {
  int64_t integer;
  double real;
};
template <class T> constexpr bool is_real = T(0.5) == 0.5;
template <class T> SG_INLINE T get(Value value) { return is_real<T> ? T(value.real) : T(value.integer); }
template <class T> SG_INLINE Value put(T x) {
  Value value;
  if constexpr (is_real<T>) value.real = x;
  else value.integer = x;
  return value;
}

struct Spans {
  int64_t rank;
  struct {
    int64_t size, first, second;
  } dimensions[5];
};

SG_INLINE int64_t count(const Spans& spans) {
  int64_t total = 1;
  for (int n = 0; n < spans.rank; ++n) total *= spans.dimensions[n].size;
  return total;
}

// Finds an element in both views.
template <class Index> SG_INLINE void locate(const Spans& spans, Index element, int64_t& first, int64_t& second) {
  first = second = 0;
#pragma unroll 1
  for (int n = 0; n < spans.rank; ++n) {
    const Index size = spans.dimensions[n].size, rest = n + 1 < spans.rank ? element / size : 0;
    first += int64_t(element - rest * size) * spans.dimensions[n].first;
    second += int64_t(element - rest * size) * spans.dimensions[n].second;
    element = rest;
  }
}

struct Copy {
  void* target;
  union {
    const void* source;
    Value value;
  };
  int64_t is_fill;
  Type type;
  Spans spans;
};

enum Operator : int64_t { sum, least, greatest };

// The bits `from:to` of a float, counted down from the leading one of `largest`. With `to` at 0, it is the whole.
struct Band {
  Value largest;
  int64_t from, to;
};

struct Reduction {
  const void* source;
  Operator op;
  int64_t is_absolute;
  Type type;
  Spans spans;
  Band band;
};

SG_INLINE int64_t exponent(Value x) { return max(x.integer >> 52 & 2047, int64_t(1)); }

// x without what lies more than `count` bits down from the leading one of `largest`.
SG_INLINE double leading(Value x, Value largest, int64_t count) {
  const int64_t dropped = max(exponent(largest) - exponent(x) + 53 - count, int64_t(0));
  x.integer = dropped < 53 ? x.integer & -(int64_t(1) << dropped) : 0;
  return x.real;
}

SG_INLINE double band(double x, const Band& band) {
  if (!band.to || exponent(band.largest) == 2047) return x;
  return leading(put(x), band.largest, band.to) - leading(put(x), band.largest, band.from);
}

// What a reduction of elements of type T is computed in.
template <bool> struct Widest { using type = int64_t; };
template <> struct Widest<true> { using type = double; };
template <class T> using widest = typename Widest<is_real<T>>::type;

template <class T> SG_INLINE T combine(Operator op, T a, T b) {
  if (op != sum) return op == least ? min(a, b) : max(a, b);
  if constexpr (is_real<T>) return a + b;
  else return add(a, b);
}

}  // namespace sg
