// The plan machine's driver for the CPU: runs the launches, copies and reductions that cpu_driver.py encodes.
#include <type_traits>

#include "machine.h"
#include "stencilgen/chains.h"
#include "stencilgen/threads.h"
#include "stencilgen/time_tiles.h"

namespace {

// In elements: the most that one thread takes alone, and the most that a reduction adds up in one run of lanes.
constexpr int64_t threaded_above = 1 << 15, block = 1024;
constexpr int64_t most_parts = 256;

// Calls f(first, second, length) for each piece of a row among the elements `start:stop`.
template <class F> void for_rows(const Spans& spans, int64_t start, int64_t stop, F f) {
  const int64_t width = spans.dimensions[0].size;
  const auto& next = spans.dimensions[1];
  while (start < stop) {
    int64_t first, second;
    locate(spans, start, first, second);
    int64_t length = lesser(width - start % width, stop - start), row = start / width % next.size;
    const bool is_whole = length == width;
    do {
      f(first, second, length);
      start += length, first += next.first, second += next.second;
    } while (is_whole && ++row < next.size && start + width <= stop);
  }
}

// Copies or fills the elements `start:stop`.
template <class T> void copy_part(const Copy& copy, int64_t start, int64_t stop) {
  const int64_t to_step = copy.spans.dimensions[0].first, from_step = copy.spans.dimensions[0].second;
  const T value = get<T>(copy.value), *source = copy.is_fill ? &value : static_cast<const T*>(copy.source);
  for_rows(copy.spans, start, stop, [&](int64_t first, int64_t second, int64_t length) {
    T* __restrict to = static_cast<T*>(copy.target) + first;
    const T* __restrict from = source + second;
    if (to_step == 1 && from_step == 1 && length > 8) __builtin_memcpy(to, from, length * sizeof(T));
    else if (to_step == 1 && from_step == 0) for (int64_t n = 0; n < length; ++n) to[n] = *from;
    else for (int64_t n = 0; n < length; ++n) to[n * to_step] = from[n * from_step];
  });
}

// Each thread takes the same share of every copy.
void run_copies(const Copy* copies, int64_t number, int64_t threads) {
  int64_t total = 0;
  for (int64_t n = 0; n < number; ++n) total += count(copies[n].spans);
  auto share = [&](int64_t part, int64_t parts) {
    for (const Copy* each = copies; each < copies + number; ++each) {
      const int64_t size = count(each->spans);
      with_type(each->type, [&](auto zero) { copy_part<decltype(zero)>(*each, size * part / parts, size * (part + 1) / parts); });
    }
  };
  if (total <= threaded_above || threads == 1) return share(0, 1);
  sg::for_each_share(threads, [&](int64_t part) { share(part, threads); });
}

// The sum of a block of contiguous elements, of which it says how many it has taken. Floats go in eight lanes.
template <bool is_absolute, class T> int64_t sum_of(const T* from, int64_t size, widest<T>& result) {
  using W = widest<T>;
  if constexpr (is_real<T>) {
    W lanes[8] = {};
    int64_t n = 0;
    for (; n + 8 <= size; n += 8)
#pragma omp simd
      for (int lane = 0; lane < 8; ++lane) lanes[lane] += is_absolute ? sg::abs(W(from[n + lane])) : W(from[n + lane]);
    for (; n < size; ++n) lanes[0] += is_absolute ? sg::abs(W(from[n])) : W(from[n]);
    for (const W lane : lanes) result += lane;
  } else {
    // Narrow lanes are faster, and a block cannot overflow them.
    using Lane = std::conditional_t<std::is_same_v<T, uint8_t>, uint16_t, std::conditional_t<sizeof(T) <= 2, int32_t, uint64_t>>;
    Lane total = 0;
#pragma omp simd reduction(+ : total)
    for (int64_t n = 0; n < size; ++n) total += Lane(from[n]);
    result = W(total);
  }
  return size;
}

// The same for the least or the greatest. It takes none if there is a NaN, which vectors would lose.
template <Operator op, bool is_absolute, class T> int64_t extreme_of(const T* from, int64_t size, widest<T>& result) {
  typedef T Vector __attribute__((vector_size(32)));
  constexpr int width = sizeof(Vector) / sizeof(T), count = 4;
  if (size < count * width) return 0;
  const auto at = [&](int64_t n, Vector& value) {
    __builtin_memcpy(&value, from + n, sizeof value);
    if constexpr (is_absolute) {
      using Bits = decltype(value < value);
      value = Vector(Bits(value) & ~Bits(-Vector()));
    }
  };
  Vector best[count], value;
  decltype(value < value) is_nan = {};
  for (Vector& each : best) at(0, each);
  int64_t n = 0;
  for (; n + count * width <= size; n += count * width)
#pragma GCC unroll 4
    for (int k = 0; k < count; ++k) {
      at(n + k * width, value);
      is_nan |= value != value;
      best[k] = (op == least ? value < best[k] : value > best[k]) ? value : best[k];
    }
  for (const Vector& each : best) best[0] = (op == least ? each < best[0] : each > best[0]) ? each : best[0];
  for (int lane = 0; lane < width; ++lane)
    if (is_nan[lane]) return 0;
  for (int lane = 0; lane < width; ++lane) result = combine(op, result, widest<T>(best[0][lane]));
  return n;
}

// Reduces the elements `start:stop`.
template <Operator op, bool is_absolute, class T> widest<T> reduce_part(const Reduction& reduction, int64_t start, int64_t stop) {
  using W = widest<T>;
  const int64_t step = reduction.spans.dimensions[0].first;
  const T* source = static_cast<const T*>(reduction.source);
  const auto value_of = [](T element) { return is_absolute ? sg::abs(W(element)) : W(element); };
  const W neutral = op == sum ? 0 : value_of(*source);
  W total = neutral;
  for_rows(reduction.spans, start, stop, [&](int64_t first, int64_t, int64_t length) {
    const int64_t most = op == sum ? block : length;
    for (int64_t done = 0; done < length; done += most) {
      const T* from = source + first + done * step;
      const int64_t size = lesser(most, length - done);
      W result = neutral;
      int64_t n = 0;
      if constexpr (op == sum) n = step == 1 ? sum_of<is_absolute>(from, size, result) : 0;
      else n = step == 1 ? extreme_of<op, is_absolute>(from, size, result) : 0;
      for (; n < size; ++n) result = combine(op, result, value_of(from[n * step]));
      total = combine(op, total, result);
    }
  });
  return total;
}

template <bool is_absolute, class T> auto reducer_for(int64_t op) {
  return op == sum ? reduce_part<sum, is_absolute, T> : op == least ? reduce_part<least, is_absolute, T> : reduce_part<greatest, is_absolute, T>;
}

// Adds a band of the elements `start:stop`. Nothing is rounded, so any order will do.
template <class T> widest<T> sum_band(const Reduction& reduction, int64_t start, int64_t stop) {
  const int64_t step = reduction.spans.dimensions[0].first;
  const T* source = static_cast<const T*>(reduction.source);
  const Band bits = reduction.band;
  double total = 0;
  for_rows(reduction.spans, start, stop, [&](int64_t first, int64_t, int64_t length) {
    for (int64_t n = 0; n < length; ++n) {
      const double value = source[first + n * step];
      total += band(reduction.is_absolute ? sg::abs(value) : value, bits);
    }
  });
  return total;
}

// Reduces parts, and then pairs of their results. The parts do not depend on the number of threads, so neither does a sum.
template <class T> Value run_reduction(const Reduction& reduction, int64_t threads) {
  const int64_t total = count(reduction.spans), parts = lesser(most_parts, total / (4 * block) + 1);
  auto part_of = reducer_for<false, T>(reduction.op);
  if constexpr (is_real<T>) {
    if (reduction.is_absolute) part_of = reducer_for<true, T>(reduction.op);
    if (reduction.band.to) part_of = sum_band<T>;
  }
  widest<T> results[most_parts];
  const int64_t shares = total > threaded_above ? threads : 1;
  const auto reduce_share = [&](int64_t share) {
    for (int64_t n = parts * share / shares; n < parts * (share + 1) / shares; ++n)
      results[n] = part_of(reduction, total * n / parts, total * (n + 1) / parts);
  };
  if (shares == 1) reduce_share(0);
  else sg::for_each_share(shares, reduce_share);
  for (int64_t distance = 1; distance < parts; distance *= 2)
    for (int64_t n = 0; n + distance < parts; n += 2 * distance) results[n] = combine(reduction.op, results[n], results[n + distance]);
  if constexpr (is_real<T>) return put(reduction.band.to ? results[0] : T(results[0]));
  else return put(results[0]);
}

// When the task at `place` ran, for a profile. The time of deferred launches goes to the last of them.
struct Event {
  int64_t place;
  double start, end;
};

// Runs the tasks of a graph in turn. Launches in time tiles or in a chain are put off, to run together.
class CpuDriver {
 public:
  CpuDriver(const int64_t* tasks, Value* registers) : tasks(tasks), registers(registers) {}

  bool run(int64_t graph) {
    for (int64_t place = tasks[graph]; place < tasks[graph + 1]; place += 2 + 2 * tasks[place + 1]) {
      const bool is_deferred = tasks[place] == task_defer;
      if (!is_deferred && !settle()) return false;
      const double start = log ? seconds() : 0;
      if (!run_task(tasks[place], tasks[place + 1], tasks + place + 2)) return false;
      if (log) *log++ = {place, start, seconds()};
      has_deferred = is_deferred;
      if (is_chain_complete && !run_chain()) return false;
    }
    return true;
  }

  bool settle() {
    if (!has_deferred) return true;
    has_deferred = false;
    const bool is_whole = pending.finish();
    if (log) log[-1].end = seconds();
    return is_whole;
  }

  bool needs_host() const { return log && int64_t(log) >= registers[register_log_end].integer; }

 private:
  // `encoded` has a register and a constant for each of `size` words.
  bool run_task(int64_t kind, int64_t size, const int64_t* encoded) {
    int64_t words[size];
    for (int64_t n = 0; n < size; ++n) words[n] = registers[encoded[2 * n]].integer + encoded[2 * n + 1];
    if (kind == task_defer) return pending.add(*reinterpret_cast<const Stage*>(words));
    if (kind == task_link) {
      const auto& link = *reinterpret_cast<const ChainLink*>(words);
      is_chain_complete = link.is_last;
      return chain.add(link);
    }
    if (kind == task_launch) return !reinterpret_cast<int (*)(int64_t, const int64_t*)>(words[0])(words[1], words + 2);
    if (kind == task_copy) {
      run_copies(reinterpret_cast<const Copy*>(words + 1), words[0], threads);
    } else {
      Value& result = registers[words[0]];
      const auto& reduction = *reinterpret_cast<const Reduction*>(words + 1);
      with_type(reduction.type, [&](auto zero) { result = run_reduction<decltype(zero)>(reduction, threads); });
    }
    return true;
  }

  bool run_chain() {
    const double start = log ? seconds() : 0;
    const bool is_whole = chain.run(log ? +[] { return int64_t(seconds() * 1e9); } : nullptr);
    if (log) share_out_time(start, seconds());
    chain.clear();
    is_chain_complete = false;
    return is_whole;
  }

  // Divides a chain's time among the events of its launches, as the threads have spent it.
  void share_out_time(double start, double end) {
    double ticks = 1;
    Event* event = log;
    chain.for_each_link([&](const ChainLink& link) { ticks += link.ticks, --event; });
    const double tick = (end - start) / ticks;
    chain.for_each_link([&](const ChainLink& link) {
      event->start = start;
      event++->end = start += link.ticks * tick;
    });
  }

  const int64_t* const tasks;
  Value* const registers;
  const int64_t threads = registers[register_threads].integer;
  Event*& log = reinterpret_cast<Event*&>(registers[register_log]);
  Pending pending{threads};
  Chain chain{threads};
  bool has_deferred = false, is_chain_complete = false;
};

}  // namespace

// Runs the machine until it needs its host, with no work left over. Returns an interrupt or an exit.
extern "C" __attribute__((visibility("default"))) int64_t sg_replay(const Instruction* code, const int64_t* tasks, Value* registers) {
  const ThreadLimit limit(registers[register_threads].integer);
  registers[register_mailbox].integer = int64_t(registers + register_fault);
  CpuDriver driver(tasks, registers);
  const int64_t status = interpret(code, registers, driver);
  return driver.settle() ? status : interrupt_failed;
}

extern "C" __attribute__((visibility("default"))) void sg_use_threads(sg::ShareOut threads) { sg::share_out = threads; }
