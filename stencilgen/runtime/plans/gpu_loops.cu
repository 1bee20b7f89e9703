// Runs the plan machine on the GPU, between the kernels of a loop. gpu_loops.py lays out the table of words that
// these kernels share, and has the same records. This follows machine.h and gpu_driver.cu in one source.

// The start of the table. The machine's registers follow it, and then the loop's instructions.
struct Progress {
  int64_t is_active;  // the latest turn was taken
  int64_t graph;      // the one that the machine waits for, or -1
  int64_t status;     // interrupt_failed for as long as the machine can go on without its host
  int64_t trips_left;
  int64_t table;  // its own address
};

// The place of one graph among the kernels that are queued. They return at once unless the turn is taken.
struct Turn {
  int64_t graph, words_at, patches_at, patches;
};

// A word of a turn's arguments: one at the start of the table, plus a constant.
struct Patch {
  int64_t target, source, constant;
};

// Reduces the partial results that a turn has left, into a register.
struct LastStage {
  int64_t result;
  Reduction reduction;
};

// What one launch of `sg_advance` does. It first ends the reductions of the turn before.
struct Advance {
  int64_t code_at, code_end, stages_at, stages, turns_at, turns;
};

struct LoopDriver {
  Progress& progress;

  __device__ bool run(int64_t graph) { return progress.graph = graph, false; }
  __device__ bool settle() { return true; }
  __device__ bool needs_host() { return --progress.trips_left <= 0; }
};

extern __shared__ __align__(16) uint8_t machine_memory[];

// Goes on to each turn, and writes its kernels' arguments. One thread interprets, in shared memory.
extern "C" __global__ void __launch_bounds__(threads) sg_advance(Value* table, const __grid_constant__ Advance advance) {
  __shared__ Value parts[threads];
  Value* const own = reinterpret_cast<Value*>(machine_memory);
  Progress& progress = *reinterpret_cast<Progress*>(own);
  Value* const registers = own + sizeof(Progress) / sizeof(Value);
  for (int n = threadIdx.x; n < advance.code_end; n += threads) own[n] = table[n];
  __syncthreads();
  const int64_t stages = progress.is_active ? advance.stages : 0;
  __syncthreads();
  for (int n = 0; n < stages; ++n) {
    const LastStage& stage = reinterpret_cast<const LastStage*>(table + advance.stages_at)[n];
    reduce_any(registers + stage.result, stage.reduction, parts);
  }
#pragma unroll 1
  for (int n = 0; n < advance.turns; ++n) {
    const Turn turn = reinterpret_cast<const Turn*>(table + advance.turns_at)[n];
    const Patch* const patches = reinterpret_cast<const Patch*>(table + turn.patches_at);
    Patch patch = threadIdx.x < turn.patches ? patches[threadIdx.x] : Patch{};  // it arrives meanwhile
    if (threadIdx.x == 0) {
      LoopDriver driver{progress};
      if (progress.graph < 0 && progress.status == interrupt_failed)
        progress.status = interpret(reinterpret_cast<const Instruction*>(own + advance.code_at), registers, driver);
      progress.is_active = progress.graph == turn.graph;
      if (progress.is_active) progress.graph = -1;
    }
    __syncthreads();
    for (int p = threadIdx.x; p < turn.patches; p += threads) {
      if (p >= threads) patch = patches[p];
      table[turn.words_at + patch.target].integer = own[patch.source].integer + patch.constant;
    }
    __syncthreads();
  }
  __syncthreads();
  for (int n = threadIdx.x; n < advance.code_at; n += threads) table[n] = own[n];
}

// A kernel's words in the table are whether its turn is taken, and then its arguments.
extern "C" __global__ void __launch_bounds__(threads) sg_copy_indirect(const Value* __restrict__ words) {
  if (words[0].integer) copy_batch(*reinterpret_cast<const Copies*>(words + 1));
}

extern "C" __global__ void __launch_bounds__(threads) sg_reduce_indirect(const Value* __restrict__ words) {
  __shared__ Value parts[threads];
  if (words[0].integer) reduce_any(reinterpret_cast<Value*>(words[1].integer), *reinterpret_cast<const Reduction*>(words + 2), parts);
}
