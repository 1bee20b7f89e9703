// What every call shares: its status and message, the test of the processor, and its arrays.
// These headers are compiled for any x86-64, so nothing faults before that test has passed.
#pragma once
#include <cpuid.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "stencilgen/overlap.h"

#define SG_EXPORTED extern "C" __attribute__((visibility("default")))

namespace {
using namespace sg::overlap;

constexpr int64_t most_bytes = int64_t(1) << 56;  // so that sums of a few sizes cannot overflow

// As in manifest.py.
enum Status { ok, bad_argument, out_of_memory, wrong_processor, device_failed, stopped, check_failed, ranks_failed };

thread_local char message[1024];

[[noreturn]] __attribute__((format(printf, 2, 3))) void fail(Status status, const char* format, ...) {
  va_list values;
  va_start(values, format);
  vsnprintf(message, sizeof message, format, values);
  va_end(values);
  throw status;
}

// New memory of the host's, for `free`.
template <class T> T* zeroed(int64_t count) {
  void* memory = calloc(count + 1, sizeof(T));
  if (!memory) fail(out_of_memory, "no memory for %ld bytes", count * int64_t(sizeof(T)));
  return static_cast<T*>(memory);
}

// What a kernel may write to its mailbox: see ir/faults.py.
struct Fault {
  int64_t number;
  const char* text;
};

extern const List<Fault> faults;

[[noreturn]] void fail_with_fault(int64_t number, const char* note = "") {
  for (const Fault& fault : faults)
    if (fault.number == number) fail(check_failed, "%s%s", fault.text, note);
  fail(check_failed, "a kernel has reported the unknown fault %ld", number);
}

// Numbers as Python prints a tuple.
struct Tuple {
  char text[24 * most_dimensions];

  Tuple(const int64_t* numbers, int count) {
    char* end = stpcpy(text, "(");
    for (int n = 0; n < count; ++n) end += sprintf(end, n ? ", %ld" : "%ld", numbers[n]);
    strcpy(end, count == 1 ? ",)" : ")");
  }
};

struct Lock {
  pthread_mutex_t& mutex;

  explicit Lock(pthread_mutex_t& mutex) : mutex(mutex) { pthread_mutex_lock(&mutex); }
  ~Lock() { pthread_mutex_unlock(&mutex); }
};

// A bit of `cpuid`, and the kinds of register that the operating system must save for it.
struct Feature {
  const char* name;
  unsigned leaf, subleaf, word, bit, saved;

  bool is_present() const {
    unsigned words[4], enabled = 0, unused;
    if (__get_cpuid(1, words, words + 1, words + 2, words + 3) && words[2] & bit_OSXSAVE)
      asm volatile("xgetbv" : "=a"(enabled), "=d"(unused) : "c"(0));
    return __get_cpuid_count(leaf, subleaf, words, words + 1, words + 2, words + 3) && words[word] >> bit & 1 &&
           (enabled & saved) == saved;
  }
};

struct Processor {
  const char* name;
  List<Feature> features;

  bool check() const {
    char missing[512] = "";
    for (const Feature& feature : features)
      if (!feature.is_present()) strcat(strcat(missing, *missing ? ", " : ""), feature.name);
    if (*missing)
      fail(wrong_processor, "This bundle was built with `--target %s`, and this processor lacks %s\n"
           "Build it for this processor, or for a common one such as x86-64-v3.", name, missing);
    return true;
  }
};

extern const Processor processor;

template <class Action> int guarded(Action action) {
  try {
    [[maybe_unused]] static const bool has_passed = processor.check();
    action();
    return ok;
  } catch (Status status) {
    return status;
  }
}

Array read_array(const char* name, const int64_t* words, int64_t element, int rank) {
  Array array;
  array.address = words[0], array.element = element, array.rank = rank;
  int64_t bits = array.address, bytes;
  for (int n = 0; n < rank; ++n) {
    const int64_t size = array.shape[n] = words[1 + n], stride = array.strides[n] = words[1 + rank + n];
    bits |= stride;
    if (size < 0 || size > most_bytes || __builtin_mul_overflow(size, stride, &bytes) || bytes > most_bytes || bytes < -most_bytes)
      fail(bad_argument, "Field '%s' has an impossible shape or stride in dimension %d", name, n);
  }
  if (bits & (element - 1))
    fail(bad_argument, "Field '%s' is not aligned: its address and strides must be multiples of %ld bytes", name, element);
  array.measure();
  return array;
}

}  // namespace
