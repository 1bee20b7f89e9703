// The kernels for a plan's copies and reductions. gpu_driver.py launches them, and has the same numbers.
#include "stencilgen/spans.h"

using namespace sg;

constexpr int threads = 256, each = 4, most_copies = 16;

// A batch of copies. A block works on the first one whose `end` is beyond it.
struct Copies {
  int64_t end[most_copies];
  Copy copies[most_copies];
};

struct Offsets {
  int64_t first, second;
};

__device__ __noinline__ Offsets find_slowly(const Spans& spans, uint64_t element) {
  Offsets offsets;
  locate(spans, element, offsets.first, offsets.second);
  return offsets;
}

// Finds an element in both views, in 32 bits where that is enough.
SG_INLINE Offsets find(const Spans& spans, int64_t element) {
  if (element >> 31 || spans.rank > 3 || spans.dimensions[0].size >> 31 || spans.dimensions[1].size >> 31)
    return find_slowly(spans, element);
  const auto &x = spans.dimensions[0], &y = spans.dimensions[1], &z = spans.dimensions[2];
  const unsigned row = unsigned(element) / unsigned(x.size), plane = row / unsigned(y.size);
  const unsigned i = element - row * x.size, j = row - plane * y.size;
  return {i * x.first + j * y.first + plane * z.first, i * x.second + j * y.second + plane * z.second};
}

SG_INLINE void copy_batch(const Copies& batch) {
  int number = 0;
#pragma unroll 1
  while (blockIdx.x >= batch.end[number]) ++number;
  const Copy& copy = batch.copies[number];
  const int64_t start = (blockIdx.x - (number ? batch.end[number - 1] : 0)) * (threads * each) + threadIdx.x;
  const int64_t total = count(copy.spans);
  Offsets at[each];
#pragma unroll
  for (int n = 0; n < each; ++n) at[n] = find(copy.spans, start + n * threads);
  with_type(copy.type, [&](auto zero) {
    using T = decltype(zero);
    T values[each];
#pragma unroll
    for (int n = 0; n < each; ++n)
      values[n] = copy.is_fill || start + n * threads >= total ? get<T>(copy.value) : static_cast<const T*>(copy.source)[at[n].second];
#pragma unroll
    for (int n = 0; n < each; ++n)
      if (start + n * threads < total) static_cast<T*>(copy.target)[at[n].first] = values[n];
  });
}

extern "C" __global__ void __launch_bounds__(threads) sg_copy(const __grid_constant__ Copies batch) { copy_batch(batch); }

template <class W> SG_INLINE void reduce(Value* results, const Reduction& reduction, Value* parts) {
  const int64_t total = count(reduction.spans);
  W result = 0;
#pragma unroll 1
  for (int64_t start = blockIdx.x * (threads * each), trip = 0; start < total; start += gridDim.x * (threads * each), ++trip) {
    int64_t at[each];
    W values[each];
    // Beyond the end, the first element stands in. That leaves a minimum or a maximum as it is.
#pragma unroll
    for (int n = 0; n < each; ++n) at[n] = start + n * threads + threadIdx.x < total ? find(reduction.spans, start + n * threads + threadIdx.x).first : 0;
    with_type(reduction.type, [&](auto zero) {
      if constexpr (is_real<decltype(zero)> == is_real<W>)
#pragma unroll
        for (int n = 0; n < each; ++n) values[n] = static_cast<const decltype(zero)*>(reduction.source)[at[n]];
    });
#pragma unroll
    for (int n = 0; n < each; ++n) {
      W value = reduction.is_absolute ? sg::abs(values[n]) : values[n];
      if constexpr (is_real<W>) value = band(value, reduction.band);
      if (reduction.op != sum || start + n * threads + threadIdx.x < total)
        result = reduction.op == sum || trip || n ? combine(reduction.op, result, value) : value;
    }
  }
#pragma unroll 1
  for (int half = threads / 2; half; half /= 2) {
    parts[threadIdx.x] = put(result);
    __syncthreads();
    if (threadIdx.x < half) result = combine(reduction.op, result, get<W>(parts[threadIdx.x + half]));
    __syncthreads();
  }
  if (threadIdx.x == 0) results[blockIdx.x] = put(result);
}

SG_INLINE void reduce_any(Value* results, const Reduction& reduction, Value* parts) {
  reduction.type >= float32_type ? reduce<double>(results, reduction, parts) : reduce<int64_t>(results, reduction, parts);
}

// Each block leaves one value. A second launch, of one block, reduces those.
extern "C" __global__ void __launch_bounds__(threads) sg_reduce(Value* results, const __grid_constant__ Reduction reduction) {
  __shared__ Value parts[threads];
  reduce_any(results, reduction, parts);
}
