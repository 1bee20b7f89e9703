// Runs a chain of kernels level by level. A thread takes one level through all of them, while it is in its cache.
#pragma once
#include "threads.h"
#include "windows.h"

namespace sg {

// As ir.launches.ChainLink, with -1 for no `row_axis`, and then the kernel's call.
struct ChainLink {
  int64_t first, levels, row_axis, is_last;
  int64_t ticks;  // that the threads have spent in it, if the chain is timed
  WindowedCall call;

  int64_t words() const { return sizeof *this / sizeof(int64_t) + call.size; }
  ChainLink* next() { return reinterpret_cast<ChainLink*>(reinterpret_cast<int64_t*>(this) + words()); }
};

// The calls of a chain that wait to be run together. Its functions return false if memory has run out.
class Chain {
 public:
  using Clock = int64_t (*)();

  explicit Chain(int64_t threads) : threads(threads) {}
  ~Chain() { __builtin_free(memory); }

  bool add(const ChainLink& link) {
    if (used + link.words() > room) {
      room = 2 * (used + link.words()) + 1024;
      void* larger = __builtin_realloc(memory, room * sizeof(int64_t));
      if (!larger) return false;
      memory = static_cast<int64_t*>(larger);
    }
    __builtin_memcpy(memory + used, &link, link.words() * sizeof(int64_t));
    used += link.words();
    return true;
  }

  template <class Visit> void for_each_link(Visit visit) const {
    const ChainLink* const end = reinterpret_cast<ChainLink*>(memory + used);
    for (ChainLink* link = reinterpret_cast<ChainLink*>(memory); link != end; link = link->next()) visit(*link);
  }

  // With a clock, it also counts the links' ticks.
  bool run(Clock clock) {
    int64_t low = INT64_MAX, high = INT64_MIN, most = 1;
    for_each_link([&](const ChainLink& link) {
      low = lesser(low, link.first);
      high = greater(high, link.first + link.call.domain[2]);
      most = link.levels;
    });
    this->clock = clock;
    const int64_t depth = high - low, rounds = (depth + threads - 1) / threads;
    const bool leaves_threads_idle = 3 * depth < 2 * rounds * threads;
    if (leaves_threads_idle) for_each_link([&](ChainLink& link) { run_alone(link); });
    else run_by_levels(low, high, lesser(most, greater<int64_t>(rounds / 4, 1)));
    return is_whole;
  }

  void clear() { used = 0; }

 private:
  const int64_t threads;
  int64_t *memory = nullptr, used = 0, room = 0;
  Clock clock = nullptr;
  bool is_whole = true;

  void run_by_levels(int64_t low, int64_t high, int64_t levels) {
    int64_t next = low;
    for_each_share(threads, [&](int64_t thread) {
      for (int64_t level; (level = __atomic_fetch_add(&next, levels, __ATOMIC_RELAXED)) < high;)
        for_each_link([&](ChainLink& link) {
          run_window(link, thread, {2, level - link.first, level - link.first + levels}, {-1, 0, 0});
        });
    });
  }

  // Gives one kernel all the threads. Each takes an even share of its rows, or of its levels if those are one tile.
  void run_alone(ChainLink& link) {
    const int64_t rows = link.row_axis < 0 ? 1 : link.call.domain[link.row_axis], total = rows * link.call.domain[2];
    for_each_share(threads, [&](int64_t thread) {
      const int64_t start = total * thread / threads, stop = total * (thread + 1) / threads;
      for (int64_t level = start / rows; level * rows < stop && start < stop; ++level)
        run_window(link, thread, {2, level, level + 1}, {link.row_axis, start - level * rows, stop - level * rows});
    });
  }

  void run_window(ChainLink& link, int64_t thread, Cut levels, Cut rows) {
    const int64_t began = clock ? clock() : 0;
    if (!link.call.run_on(thread, levels, rows)) __atomic_store_n(&is_whole, false, __ATOMIC_RELAXED);
    if (clock) __atomic_fetch_add(&link.ticks, clock() - began, __ATOMIC_RELAXED);
  }
};

}  // namespace sg
