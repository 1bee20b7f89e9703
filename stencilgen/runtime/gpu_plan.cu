// The copies and reductions of launch plans. gpu_plan.py has the same numbers.
#include "stencilgen/spans.h"

using namespace sg;

constexpr int threads = 256, each = 4, most_copies = 16;

// A block works on the first copy whose `end` is beyond it.
struct Copies {
  int64_t end[most_copies];
  Copy copies[most_copies];
};

SG_INLINE void find(const Spans& spans, int64_t element, int64_t& first, int64_t& second, bool is_huge) {
  is_huge ? locate<uint64_t>(spans, element, first, second) : locate<unsigned>(spans, element, first, second);
}

extern "C" __global__ void __launch_bounds__(threads) sg_copy(const __grid_constant__ Copies batch) {
  int number = 0;
#pragma unroll 1
  while (blockIdx.x >= batch.end[number]) ++number;
  const Copy& copy = batch.copies[number];
  const int64_t start = (blockIdx.x - (number ? batch.end[number - 1] : 0)) * (threads * each) + threadIdx.x;
  const int64_t total = count(copy.spans);
  int64_t to[each], from[each];
#pragma unroll
  for (int n = 0; n < each; ++n) find(copy.spans, start + n * threads, to[n], from[n], total >> 31);
  with_type(copy.type, [&](auto zero) {
    using T = decltype(zero);
    T values[each];
#pragma unroll
    for (int n = 0; n < each; ++n)
      values[n] = copy.is_fill || start + n * threads >= total ? get<T>(copy.value) : static_cast<const T*>(copy.source)[from[n]];
#pragma unroll
    for (int n = 0; n < each; ++n)
      if (start + n * threads < total) static_cast<T*>(copy.target)[to[n]] = values[n];
  });
}

// Each block leaves one value. A second launch, of one block, reduces those.
extern "C" __global__ void __launch_bounds__(threads) sg_reduce(Value* results, const __grid_constant__ Reduction reduction) {
  __shared__ Value parts[threads];
  with_type(reduction.type, [&](auto zero) {
    using T = decltype(zero);
    using W = widest<T>;
    const int64_t total = count(reduction.spans);
    auto at = [&](int64_t element) {
      int64_t offset, unused;
      find(reduction.spans, element, offset, unused, total >> 31);
      const W value = static_cast<const T*>(reduction.source)[offset];
      return reduction.is_absolute ? sg::abs(value) : value;
    };
    const W neutral = reduction.op == sum ? 0 : at(0);
    W result = neutral;
#pragma unroll 1
    for (int64_t start = blockIdx.x * (threads * each) + threadIdx.x; start < total; start += gridDim.x * (threads * each)) {
      W values[each];
#pragma unroll
      for (int n = 0; n < each; ++n) values[n] = start + n * threads < total ? at(start + n * threads) : neutral;
#pragma unroll
      for (int n = 0; n < each; ++n) result = combine(reduction.op, result, values[n]);
    }
    for (int half = threads / 2; half; half /= 2) {
      parts[threadIdx.x] = put(result);
      __syncthreads();
      if (threadIdx.x < half) result = combine(reduction.op, result, get<W>(parts[threadIdx.x + half]));
      __syncthreads();
    }
    if (threadIdx.x == 0) results[blockIdx.x] = put(result);
  });
}
