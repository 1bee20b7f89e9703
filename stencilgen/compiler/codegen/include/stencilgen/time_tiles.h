// Runs a sequence of kernels tile by tile, so that many of them pass over a tile while it is in cache.
//
// In the plane of one axis and time, tiles are hexagons. Each grows by `reach` on both sides for `steps` kernels
// and then shrinks, and its neighbours are half a life ahead and behind. So tiles of one phase are independent.
// Along a second axis, a tile advances `levels` at once, and each kernel lags behind the one before.
//
//    kernel 5     \_/   2   \_/
//           3    1   \_____/   1
//           0     / \   0   / \        and so on
#pragma once
#include "threads.h"
#include "windows.h"

namespace sg {

// As ir.launches.TimeTiles. `along` is -1 where there is no second axis.
struct TimeTiles {
  int64_t steps, across, reach, rows, along, lag, levels;
};

// A kernel's call in a loop that is tiled.
struct Stage {
  TimeTiles tiles;
  WindowedCall call;
};

// Calls of one loop that wait to be run together. Its functions return false if memory has run out.
class Pending {
 public:
  explicit Pending(int64_t threads) : threads(threads) {}
  ~Pending() { release(); }

  bool add(const Stage& stage) {
    if (count == most && !finish()) return false;
    const size_t bytes = sizeof stage + stage.call.size * sizeof(int64_t);
    if (!(stages[count] = static_cast<Stage*>(__builtin_malloc(bytes)))) return false;
    __builtin_memcpy(stages[count++], &stage, bytes);
    return true;
  }

  bool finish() {
    bool is_whole = true;
    for (int64_t phase = 0; count && (phase - 1) * stages[0]->tiles.steps < count; ++phase) {
      int64_t next = 0;
      for_each_share(threads, [&](int64_t thread) {
        if (!run_phase(phase, thread, next)) __atomic_store_n(&is_whole, false, __ATOMIC_RELAXED);
      });
    }
    release();
    return is_whole;
  }

 private:
  static constexpr int64_t most = 128;
  int64_t threads, count = 0;
  Stage* stages[most];

  void release() {
    while (count) __builtin_free(stages[--count]);
  }

  int64_t extent(int64_t axis) const {
    int64_t size = 1;
    for (int64_t n = 0; axis >= 0 && n < count; ++n) size = greater(size, stages[n]->call.domain[axis]);
    return size;
  }

  bool run_phase(int64_t phase, int64_t thread, int64_t& next) const {
    const TimeTiles& tiles = stages[0]->tiles;
    const int64_t half = tiles.rows + tiles.reach * (tiles.steps - 1), born = (phase - 1) * tiles.steps;
    const int64_t first = greater<int64_t>(born, 0), last = lesser(born + 2 * tiles.steps, count);
    const int64_t number = (extent(tiles.across) + 2 * half - 1) / (2 * half) + 1;
    const int64_t depth = extent(tiles.along) + tiles.lag * (last - first - 1);
    bool is_whole = true;
    for (int64_t taken; (taken = __atomic_fetch_add(&next, 1, __ATOMIC_RELAXED)) < number;) {
      // The tiles at the two ends are the smallest, so they come last.
      const int64_t centre = ((taken + 1) % number * 2 + phase % 2) * half;
      for (int64_t front = 0; front < depth; front += tiles.levels)
        for (int64_t n = first; n < last; ++n) {
          const int64_t grown = tiles.reach * lesser(n - born, born + 2 * tiles.steps - 1 - n);
          const int64_t row = centre - tiles.rows / 2, level = front - tiles.lag * (n - first);
          const Cut rows = {tiles.across, row - grown, row + tiles.rows + grown};
          is_whole &= stages[n]->call.run_on(thread, rows, {tiles.along, level, level + tiles.levels});
        }
    }
    return is_whole;
  }
};

}  // namespace sg
