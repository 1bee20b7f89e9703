// Whether arrays have elements in common. Where the exact answer is too dear to find, they are taken to.
#pragma once
#include "calls.h"

namespace {

int64_t floor_quotient(int64_t a, int64_t b) { return a / b - (a % b < 0); }
int64_t common_divisor(int64_t a, int64_t b) { return b ? common_divisor(b, a % b) : a; }

// Can a sum of strides, each times an index in its range, lie between `low` and `high` inclusive?
class Sum {
 public:
  Sum(int64_t low, int64_t high) : low(low), high(high) {}

  void add(int64_t stride, int64_t first, int64_t last) {
    if (stride < 0) return add(-stride, -last, -first);
    low -= stride * first, high -= stride * first;
    if (!stride || first == last) return;
    int place = 0;
    while (place < count && terms[place].stride > stride) ++place;
    if (place == count || terms[place].stride != stride) {
      memmove(terms + place + 1, terms + place, (count++ - place) * sizeof(Term));
      terms[place] = {stride, 0};
    }
    terms[place].most += last - first;
  }

  bool is_possible() { return search(0, low, high); }

 private:
  bool search(int place, int64_t from, int64_t to) {
    if (place == count) return from <= 0 && 0 <= to;
    const auto [stride, most] = terms[place];
    int64_t rest = 0, divisor = stride;
    for (int n = place + 1; n < count; ++n)
      rest += terms[n].stride * terms[n].most, divisor = common_divisor(divisor, terms[n].stride);
    if (floor_quotient(to, divisor) * divisor < from) return false;
    const int64_t last = lesser(most, floor_quotient(to, stride));
    for (int64_t index = greater(0, -floor_quotient(rest - from, stride)); index <= last; ++index)
      if (--effort < 0 || search(place + 1, from - index * stride, to - index * stride)) return true;
    return false;
  }

  struct Term {
    int64_t stride, most;
  } terms[2 * most_dimensions];  // from the largest stride down
  int count = 0;
  int64_t low, high, effort = 100000;
};

bool share_memory(const Array& a, const Array& b) {
  if (!a.spans(b)) return false;
  Sum sum(b.address - a.address - a.element + 1, b.address - a.address + b.element - 1);
  for (int n = 0; n < a.rank; ++n) sum.add(a.strides[n], 0, a.shape[n] - 1);
  for (int n = 0; n < b.rank; ++n) sum.add(-b.strides[n], 0, b.shape[n] - 1);
  return sum.is_possible();
}

// For each dimension: can a step along it be undone along those with smaller strides?
bool overlaps_itself(const Array& array) {
  for (int n = 0; n < array.rank; ++n) {
    const int64_t stride = labs(array.strides[n]);
    auto is_inner = [&](int m) { return labs(array.strides[m]) < stride + (m < n); };
    int64_t reach = array.element;
    for (int m = 0; m < array.rank; ++m) reach += is_inner(m) ? labs(array.strides[m]) * (array.shape[m] - 1) : 0;
    if (array.shape[n] < 2 || stride >= reach) continue;
    Sum sum(1 - array.element, array.element - 1);
    sum.add(stride, 1, array.shape[n] - 1);
    for (int m = 0; m < array.rank; ++m)
      if (is_inner(m)) sum.add(array.strides[m], 1 - array.shape[m], array.shape[m] - 1);
    if (sum.is_possible()) return true;
  }
  return false;
}

}  // namespace
