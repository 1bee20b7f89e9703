// Replays a program's plan on a GPU, with a CUDA graph for each of its graphs, as runtime/plans/gpu_driver.py does.
#pragma once
#include "../../encoding.h"
#include "gpu.h"

// The plan machine, from interpreter.cpp.
extern "C" int64_t sg_interpret(const int64_t* code, int64_t* registers, bool (*launch)(void*, int64_t), void* replay);

namespace {

// One kernel of a graph. `starts` says where each argument starts among the graph's words, and where the last ends.
struct Node {
  int kernel;
  unsigned blocks, threads, shared_bytes;
  List<int> starts, after;
};

// A graph as `GraphCode` has it. Each word is a register and a constant. `addresses` and `results` are registers.
struct Graph {
  List<Node> nodes;
  List<int64_t> words;
  List<int> singles, addresses, results;

  int size() const { return words.size() / 2; }
};

// An instantiated graph, with the words that it has now. Each serves one arrangement of the buffers.
struct Instance {
  void* executable;
  void** nodes;
  int64_t *words, *addresses;
};

// A graph's instances, from the one that was launched last.
struct Instances {
  static constexpr int capacity = 8;
  Instance each[capacity];
};

// What a plan keeps in one context. The GPU writes the results of reductions straight into pinned memory.
struct KeptGraphs {
  Instances* graphs;
  volatile int64_t* results;
};

using PlanCache = PerContext<KeptGraphs>;

// A register that points into a plan's block of local arrays and scratch.
struct Pointer {
  int target;
  int64_t offset;
};

struct PlanKernel {
  Function function;
  Cache* cache;
};

struct Plan {
  List<int64_t> code;
  List<Graph> graphs;
  List<PlanKernel> kernels;
  int64_t block;
  List<Pointer> pointers;
  int results_register, most_results;
  bool has_faults;
  PlanCache* cache;
};

// One run of a plan, and the block of memory that it has meanwhile. Calls of one plan take turns.
class Replay {
 public:
  Replay(Device& device, const Plan& plan, int64_t* registers)
      : device(device), plan(plan), registers(registers), lock(plan.cache->mutex), kept(plan.cache->of(device.context())) {
    if (!kept.graphs) kept.graphs = zeroed<Instances>(plan.graphs.size());
    if (!kept.results) kept.results = device.pinned(plan.most_results + 1);
    registers[plan.results_register] = int64_t(kept.results);
    registers[register_mailbox] = plan.has_faults ? device.mailbox() : 0;
    block = plan.block ? device.allocate(plan.block) : 0;
    for (const auto& [target, offset] : plan.pointers) registers[target] = block + offset;
  }

  ~Replay() {
    if (block) device.release(block);
  }

  // Runs until all the plan's work is queued or it needs other ranks, and returns the machine's status.
  int64_t resume() {
    for (;;) {
      const int64_t status = sg_interpret(plan.code.begin(), registers, launch_or_note, this);
      if (status == interrupt_failed) throw failure;
      if (plan.has_faults) device.check_mailbox("");
      if (status != interrupt_between_trips) return status;
    }
  }

 private:
  // No exception may pass through the machine.
  static bool launch_or_note(void* self, int64_t number) {
    Replay& replay = *static_cast<Replay*>(self);
    replay.failure = Status(guarded([&] { replay.launch(replay.plan.graphs.begin()[number], replay.kept.graphs[number]); }));
    return replay.failure == ok;
  }

  void launch(const Graph& graph, Instances& instances) {
    if (!graph.nodes.size()) return;
    int64_t words[graph.size()];
    const int64_t* encoded = graph.words.begin();
    for (int n = 0; n < graph.size(); ++n) words[n] = registers[encoded[2 * n]] + encoded[2 * n + 1];
    for (int n : graph.singles) narrow(words[n]);
    Instance& instance = choose(graph, instances);
    if (instance.executable) update(graph, instance, words);
    else instance = instantiate(graph, words);
    int64_t* address = instance.addresses;
    for (int each : graph.addresses) *address++ = registers[each];
    driver().check(driver().cuGraphLaunch(instance.executable, device.stream), "launching a graph");
    if (graph.results.size()) device.synchronize();
    const volatile int64_t* result = kept.results;
    for (int each : graph.results) registers[each] = *result++;
  }

  // Moves to the front the instance with these addresses, or else an unused one, or else the oldest.
  Instance& choose(const Graph& graph, Instances& instances) const {
    const auto serves = [&](const Instance& instance) {
      const int64_t* address = instance.addresses;
      for (int each : graph.addresses)
        if (*address++ != registers[each]) return false;
      return true;
    };
    Instance* const first = instances.each;
    int n = 0;
    while (n + 1 < Instances::capacity && first[n].executable && !serves(first[n])) ++n;
    const Instance chosen = first[n];
    memmove(first + 1, first, n * sizeof(Instance));
    return *first = chosen;
  }

  // Calls `use` with a node's parameters.
  template <class Use> void describe(const Node& node, int64_t* words, Use use) {
    const PlanKernel& kernel = plan.kernels.begin()[node.kernel];
    void *arguments[node.starts.size()], **argument = arguments;
    for (int start : node.starts) *argument++ = words + start;
    void* function = device.load(kernel.function, *kernel.cache, node.shared_bytes);
    const KernelNode parameters = {function, {node.blocks, 1, 1}, {node.threads, 1, 1}, node.shared_bytes, arguments, {}};
    driver().check(use(&parameters), "making a graph");
  }

  // The graph is kept too, since the instance's updates name its nodes.
  Instance instantiate(const Graph& graph, int64_t* words) {
    const Driver& cuda = driver();
    Instance made = {nullptr, zeroed<void*>(graph.nodes.size()), zeroed<int64_t>(graph.size()), zeroed<int64_t>(graph.addresses.size())};
    void *whole, **added = made.nodes;
    cuda.check(cuda.cuGraphCreate(&whole, 0), "making a graph");
    for (const Node& node : graph.nodes) {
      void *after[node.after.size() + 1], **earlier = after;
      for (int number : node.after) *earlier++ = made.nodes[number];
      describe(node, words, [&](const KernelNode* parameters) {
        return cuda.cuGraphAddKernelNode_v2(added++, whole, node.after.size() ? after : nullptr, node.after.size(), parameters);
      });
    }
    cuda.check(cuda.cuGraphInstantiateWithFlags(&made.executable, whole, 0), "making a graph");
    memcpy(made.words, words, graph.size() * sizeof *words);
    return made;
  }

  // Gives the nodes whose arguments differ their new ones. Launches that are queued already keep theirs.
  void update(const Graph& graph, Instance& instance, int64_t* words) {
    void** handle = instance.nodes;
    for (const Node& node : graph.nodes) {
      const int start = *node.starts.begin();
      const size_t bytes = (node.starts.end()[-1] - start) * sizeof *words;
      if (memcmp(instance.words + start, words + start, bytes)) {
        describe(node, words, [&](const KernelNode* parameters) {
          return driver().cuGraphExecKernelNodeSetParams_v2(instance.executable, *handle, parameters);
        });
        memcpy(instance.words + start, words + start, bytes);
      }
      ++handle;
    }
  }

  Device& device;
  const Plan& plan;
  int64_t* const registers;
  const Lock lock;
  KeptGraphs& kept;
  int64_t block = 0;
  Status failure = ok;
};

}  // namespace
