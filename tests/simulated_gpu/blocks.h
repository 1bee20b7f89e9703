// Lets g++ compile a CUDA kernel, and runs its blocks on the CPU, one after the other.
#pragma once
#include <math.h>
#include <stdint.h>

#include <cstring>

namespace simulated {

constexpr size_t guard = 256, most_shared_bytes = 227 * 1024;
constexpr uint8_t unset = 0xff;  // as a number, NaN

inline struct { unsigned x; } threadIdx, blockIdx, gridDim;
alignas(16) inline uint8_t shared_memory[most_shared_bytes + guard];

// A block's threads take turns, from one barrier to the next. `swapcontext` would make a system call for each.
struct Thread {
  void* place[5];
  bool is_done;
  alignas(16) char stack[1 << 17];
};
inline Thread threads[1024];
inline void* scheduler[5];
inline void (*body)(const void*);
inline const void* arguments;

__attribute__((noinline)) inline void go_to(void** place) { __builtin_longjmp(place, 1); }

__attribute__((noinline)) inline void __syncthreads() {
  if (!__builtin_setjmp(threads[threadIdx.x].place)) go_to(scheduler);
}

inline void run_thread() {
  body(arguments);
  threads[threadIdx.x].is_done = true;
  go_to(scheduler);
}

__attribute__((noinline)) inline void give_turn(Thread& thread, bool is_first) {
  if (__builtin_setjmp(scheduler)) return;
  if (!is_first) go_to(thread.place);
  thread.is_done = false;
  asm volatile("mov %0, %%rsp; call *%1" ::"r"(thread.stack + sizeof thread.stack), "r"(run_thread) : "memory");
}

inline bool is_intact(const void* start) {
  const auto* bytes = static_cast<const uint8_t*>(start);
  return bytes[0] == unset && !memcmp(bytes, bytes + 1, guard - 1);
}

// Returns false if a block wrote just beyond its shared memory.
inline bool run_blocks(void (*kernel)(const void*), const void* given, unsigned blocks, unsigned count, size_t shared_bytes) {
  body = kernel, arguments = given;
  for (gridDim.x = blocks, blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) {
    memset(shared_memory, unset, shared_bytes + guard);
    for (bool is_first = true, goes_on = true; goes_on; is_first = false)
      for (goes_on = false, threadIdx.x = 0; threadIdx.x < count; ++threadIdx.x)
        if (Thread& thread = threads[threadIdx.x]; is_first || !thread.is_done)
          give_turn(thread, is_first), goes_on |= !thread.is_done;
    if (!is_intact(shared_memory + shared_bytes)) return false;
  }
  return true;
}

}  // namespace simulated

using simulated::__syncthreads, simulated::blockIdx, simulated::gridDim, simulated::threadIdx;

template <class A, class B> constexpr int64_t Min(A a, B b) { return b < a ? b : a; }
template <class A, class B> constexpr int64_t Max(A a, B b) { return b > a ? b : a; }
namespace dace { using bool_ = bool; }

#define __dace_dynsmem_extern simulated::shared_memory
#define machine_memory simulated::shared_memory
#define __device__
#define __global__ static
#define __launch_bounds__(...)
#define __noinline__
#define __grid_constant__
#define __shared__ static
#define __fma_rn fma
#define atomicAdd(place, x) (*(place) += (x))
#define __dmul_rn(a, b) ((a) * (b))
#include "stencilgen/spans.h"
#define asm
#define volatile(...)
#include "stencilgen/gpu.h"
