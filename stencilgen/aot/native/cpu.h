// Runs kernels on the CPU.
#pragma once
#include "calls.h"
#include "quota.h"
#ifdef _OPENMP
#include <omp.h>
#endif

namespace {

// The threads of a call: those that the host has asked OpenMP for, or by default no more than a cgroup's quota.
int64_t thread_count() {
#ifdef _OPENMP
  if (omp_get_active_level() >= omp_get_max_active_levels()) return 1;
  static const int64_t cores = omp_get_num_procs();
  static const int64_t by_default = getenv("OMP_NUM_THREADS") ? cores : lesser(cores, cpu_quota());
  const int64_t asked = omp_get_max_threads();
  return asked == cores ? by_default : asked;
#else
  return 1;
#endif
}

// What a call leaves for the next one of the same size. `memory` is laid out as dace.h's idle states are.
struct Kept {
  int64_t size[4];
  void* memory[8];
};

// Keeps memory between calls. Each calling thread takes its own, and the oldest is freed when there are too many.
class Cache {
 public:
  Kept take(const int64_t (&size)[4]) {
    const Lock lock(mutex);
    for (int n = count - 1; n >= 0; --n)
      if (!memcmp(idle[n].size, size, sizeof size)) return remove(n);
    return {{size[0], size[1], size[2], size[3]}, {}};
  }

  void give_back(const Kept& kept, void (*release)(void**)) {
    const Lock lock(mutex);
    if (count == capacity) release(remove(0).memory);
    idle[count++] = kept;
  }

 private:
  Kept remove(int n) {
    const Kept kept = idle[n];
    memmove(idle + n, idle + n + 1, (--count - n) * sizeof(Kept));
    return kept;
  }

  static constexpr int capacity = 8;
  pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  Kept idle[capacity] = {};
  int count = 0;
};

// A stencil's kernel. `arguments` and `sizes` are places among a call's values. `mailbox` is an argument's number, or -1.
struct Code {
  int (*run)(void**, const int64_t*);
  void (*release)(void**);
  List<int> arguments, sizes;
  int mailbox;
  Cache* cache;
};

// What stencil.h and program.h ask of a device. gpu.h has the other one.
class Device {
 public:
  explicit Device(void*) {}

  void require(const char*, const Array&) {}
  void check_earlier_calls() {}

  int64_t allocate(int64_t bytes) {
    void* memory = malloc(bytes);
    if (!memory) fail(out_of_memory, "no memory for a copy of %ld bytes", bytes);
    return int64_t(memory);
  }

  static constexpr bool has_cheap_copies = true;

  void copy(int64_t to, int64_t from, int64_t bytes, int64_t pitch, int64_t rows) {
    for (int64_t n = 0; n < rows; ++n) memcpy((void*)(to + n * pitch), (void*)(from + n * pitch), bytes);
  }

  void release(int64_t memory) { free((void*)memory); }

  void run(const Code& code, int64_t* values) {
    values[0] = thread_count();
    int64_t words[code.arguments.size() + 1], size[4] = {}, *word = words, *next = size;
    for (int place : code.arguments) *word++ = values[place];
    for (int place : code.sizes) *next++ = values[place];
    int64_t fault = 0;
    if (code.mailbox >= 0) words[code.mailbox] = int64_t(&fault);
    Kept kept = code.cache->take(size);
    if (code.run(kept.memory, words) && !fault) fail(out_of_memory, "no memory for the stencil's temporaries");
    code.cache->give_back(kept, code.release);
    if (fault) fail_with_fault(fault);
  }

  // The host's memory is this device's, so a state and its messages stay where they are.
  static constexpr bool is_host = true;
  int64_t adopt(char* host, int64_t) { return int64_t(host); }
  void disown(int64_t) {}
  void download(char*, int64_t, int64_t) {}
  void upload(int64_t, const char*, int64_t) {}
};

}  // namespace
