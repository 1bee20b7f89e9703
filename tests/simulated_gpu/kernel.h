// Gives Python a kernel's sizes of arguments, and a function that launches it.
#include <utility>

#include "blocks.h"

template <auto kernel> struct Entry;

template <class... A, void (*kernel)(A...)> struct Entry<kernel> {
  static constexpr int64_t sizes[] = {sizeof...(A), sizeof(A)...};

  template <size_t... N> static void call(const void* const* values, std::index_sequence<N...>) {
    kernel(*static_cast<const A*>(values[N])...);
  }
  static void body(const void* values) { call(static_cast<const void* const*>(values), std::index_sequence_for<A...>()); }
};

#define EXPORT(name)                                                                                          \
  extern "C" __attribute__((visibility("default"))) const int64_t* sizes_##name() { return Entry<name>::sizes; } \
  extern "C" __attribute__((visibility("default"))) bool launch_##name(void** values, unsigned blocks, unsigned threads, unsigned bytes) { \
    return simulated::run_blocks(Entry<name>::body, values, blocks, threads, bytes);                          \
  }
