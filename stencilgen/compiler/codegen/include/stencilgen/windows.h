// The call of a kernel that does only a window of its domain, on one thread.
#pragma once
#include <stddef.h>

#include "scalar.h"

namespace sg {

// The indices `start:stop` along an axis. With the axis -1, it leaves the domain whole.
struct Cut {
  int64_t axis, start, stop;
};

// Is followed by its `size` arguments. `places` says which of them are the thread and the window.
struct WindowedCall {
  int64_t domain[3], places[7];
  int (*run)(void** idle, const int64_t* words);
  void** idle;  // 8 for each thread
  int64_t size;

  // Returns false if the kernel has failed.
  bool run_on(int64_t thread, Cut first, Cut second) const {
    int64_t window[7] = {thread, 0, domain[0], 0, domain[1], 0, domain[2]};
    auto leaves_points = [&](Cut cut) {
      if (cut.axis < 0) return true;
      int64_t* ends = window + 1 + 2 * cut.axis;
      ends[0] = greater<int64_t>(cut.start, 0);
      ends[1] = lesser(cut.stop, domain[cut.axis]);
      return ends[0] < ends[1];
    };
    if (!leaves_points(first) || !leaves_points(second)) return true;
    int64_t words[size + 1];
    __builtin_memcpy(words, this + 1, size * sizeof(int64_t));
    for (int n = 0; n < 7; ++n) words[places[n] < 0 ? size : places[n]] = window[n];
    return run(idle + 8 * thread, words) == 0;
  }
};

}  // namespace sg
