// Replays a program's plan on the CPU. gpu_plan.h has the same `Plan` and `Replay` for the GPU.
#pragma once
#include "../../encoding.h"
#include "cpu.h"

// The plan machine, from runtime/plans.
extern "C" int64_t sg_replay(const int64_t* code, const int64_t* tasks, int64_t* registers);

namespace {

// A number of bytes that grows with the number of threads.
struct ByteCount {
  int64_t fixed, per_thread;

  int64_t at(int64_t threads) const { return fixed + per_thread * threads; }
};

// A register that points into a plan's block of local arrays and scratch.
struct Pointer {
  int target;
  ByteCount offset;
};

// A plan's kernel, and the registers for its two addresses.
struct PlanKernel {
  int run_register, idle_register;
  int (*run)(void**, const int64_t*);
  void** idle;
};

using PlanCache = Cache;

// A plan as `CpuCode` of runtime/plans/cpu_driver.py has it.
struct Plan {
  List<int64_t> code, tasks;
  List<PlanKernel> kernels;
  ByteCount block;
  List<Pointer> pointers;
  PlanCache* cache;
};

// One run of a plan, and the block of memory that it has meanwhile.
class Replay {
 public:
  Replay(Device&, const Plan& plan, int64_t* registers) : plan(plan), registers(registers) {
    const int64_t threads = registers[register_threads] = thread_count();
    kept = plan.cache->take({threads, 0, 0, 0});
    if (!kept.memory[0] && posix_memalign(kept.memory, 256, plan.block.at(threads) + 1))
      fail(out_of_memory, "no memory for the program's local arrays");
    for (const auto& [target, offset] : plan.pointers) registers[target] = int64_t(kept.memory[0]) + offset.at(threads);
    for (const PlanKernel& kernel : plan.kernels) {
      registers[kernel.run_register] = int64_t(kernel.run);
      registers[kernel.idle_register] = int64_t(kernel.idle);
    }
  }

  ~Replay() { plan.cache->give_back(kept, [](void** memory) { free(memory[0]); }); }

  // Runs until the plan ends or needs other ranks, and returns the machine's status.
  int64_t resume() {
    const int64_t status = sg_replay(plan.code.begin(), plan.tasks.begin(), registers);
    if (registers[register_fault]) fail_with_fault(registers[register_fault]);
    if (status == interrupt_failed) fail(out_of_memory, "no memory to start a kernel");
    return status;
  }

 private:
  const Plan& plan;
  int64_t* const registers;
  Kept kept;
};

}  // namespace
