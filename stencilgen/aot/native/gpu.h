// Launches kernels through the CUDA driver, which is opened at the first call, so that linking needs no CUDA.
#pragma once
#include <dlfcn.h>

#include "calls.h"

namespace {

// The driver's functions, constants and records. Each function returns 0, or an error.
// They are declared here because a bundle builds with NVRTC alone, where there may be no toolkit and so no cuda.h.
// The tests' simulated driver is compiled against that header.
#define SG_DRIVER(X)                                                                  \
  X(cuInit, unsigned) X(cuGetErrorString, int, const char**) X(cuDeviceGet, int*, int) \
  X(cuDeviceGetAttribute, int*, int, int) X(cuDevicePrimaryCtxRetain, void**, int)     \
  X(cuCtxGetCurrent, void**) X(cuCtxSetCurrent, void*) X(cuCtxGetDevice, int*)         \
  X(cuCtxGetId, void*, unsigned long long*) X(cuPointerGetAttribute, void*, int, int64_t) \
  X(cuModuleLoadData, void**, const void*) X(cuModuleGetFunction, void**, void*, const char*) \
  X(cuFuncSetAttribute, void*, int, int) X(cuMemPoolCreate, void**, const PoolProperties*) \
  X(cuMemPoolSetAttribute, void*, int, void*) X(cuMemAllocFromPoolAsync, int64_t*, size_t, void*, void*) \
  X(cuMemcpy2DAsync_v2, const RowCopy*, void*) X(cuMemAllocHost_v2, void**, size_t) X(cuStreamSynchronize, void*) \
  X(cuMemFreeAsync, int64_t, void*) X(cuMemcpyDtoDAsync_v2, int64_t, int64_t, size_t, void*) \
  X(cuMemAlloc_v2, int64_t*, size_t) X(cuMemFree_v2, int64_t) \
  X(cuMemcpyHtoD_v2, int64_t, const void*, size_t) X(cuMemcpyDtoH_v2, void*, int64_t, size_t) \
  X(cuGraphCreate, void**, unsigned) X(cuGraphAddKernelNode_v2, void**, void*, void* const*, size_t, const KernelNode*) \
  X(cuGraphInstantiateWithFlags, void**, void*, unsigned long long) X(cuGraphLaunch, void*, void*) \
  X(cuGraphExecKernelNodeSetParams_v2, void*, void*, const KernelNode*) \
  X(cuLaunchKernel, void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void*, void**, void**)
constexpr int capability_major = 75, capability_minor = 76, pointer_is_managed = 8, pointer_device = 9;
constexpr int most_dynamic_shared_bytes = 8, pool_release_threshold = 4, pinned_allocation = 1, on_device = 1;
constexpr int invalid_value = 1, no_device_memory = 2, invalid_context = 201;
constexpr int64_t default_shared_bytes = 48 * 1024;

// CUDA_MEMCPY2D
struct RowCopy {
  struct Side {
    int64_t column, row;
    int kind;
    void* host;
    int64_t device;
    void* array;
    int64_t pitch;
  } source, target;
  int64_t bytes, rows;
};
constexpr int device_memory = 2;

// CUmemPoolProps
struct PoolProperties {
  int allocation, handles, location, gpu;
  int64_t zeros[9];
};

// CUDA_KERNEL_NODE_PARAMS
struct KernelNode {
  void* function;
  unsigned blocks[3], threads[3], shared_bytes;
  void** arguments;
  void* unused[3];
};

struct Driver {
#define SG_DECLARE(name, ...) int (*name)(__VA_ARGS__);
  SG_DRIVER(SG_DECLARE)

  Driver() {
    void* library = dlopen("libcuda.so.1", RTLD_NOW);
    if (!library) fail(device_failed, "no GPU can be used: %s", dlerror());
#define SG_FIND(name, ...)                                                    \
  if (!(name = reinterpret_cast<decltype(name)>(dlsym(library, #name))))      \
    fail(device_failed, "the CUDA driver lacks " #name "\nA bundle needs a driver for CUDA 12 or later.");
    SG_DRIVER(SG_FIND)
    check(cuInit(0), "starting");
  }

  void check(int error, const char* action) const {
    if (!error) return;
    const char* reason = nullptr;
    cuGetErrorString(error, &reason);
    fail(error == no_device_memory ? out_of_memory : device_failed, "CUDA failed while %s: %s", action,
         reason ? reason : "unknown error");
  }
};

const Driver& driver() {
  static const Driver opened;
  return opened;
}

// A value for each context, which starts as zeros. Contexts' ids are never used again, unlike their addresses.
template <class T> struct PerContext {
  pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  struct Node {
    unsigned long long id;
    T value;
    Node* next;
  }* first = nullptr;

  // The caller holds the mutex, if threads share this.
  T& of(void* context) {
    unsigned long long id;
    driver().check(driver().cuCtxGetId(context, &id), "finding the current GPU");
    for (Node* node = first; node; node = node->next)
      if (node->id == id) return node->value;
    Node* node = static_cast<Node*>(malloc(sizeof(Node)));
    if (!node) fail(out_of_memory, "no memory to start using a GPU");
    *node = {id, {}, first};
    return (first = node)->value;
  }
};

// A kernel in one context, and the shared memory that it has been granted there.
struct Loaded {
  void* function;
  int64_t shared_bytes;
};

using Cache = PerContext<Loaded>;
PerContext<void*> pools;

// The pinned words for this thread's faults. They are never freed, since a kernel may outlive its thread.
thread_local PerContext<volatile int64_t*> mailboxes;
constexpr int64_t flag_bits = 7;

// Bytes, as `ScratchSize` has them. An extent is a number, and whether the domain's size is added.
struct Size {
  int64_t unit, extents[3][2], padding;

  // For so many blocks, rounded up so that the next array is aligned.
  int64_t on(const int64_t* domain, int64_t blocks) const {
    int64_t size = unit;
    for (int axis = 0; axis < 3; ++axis) size *= extents[axis][0] + extents[axis][1] * domain[axis];
    return (blocks * (size + padding) + 511) / 512 * 512;
  }
};

// An argument of which each block has its own part.
struct Scratch {
  int argument;
  Size size;
};

// An argument that is one of the transients which a stencil's kernels share.
struct Passed {
  int argument, transient;
};

// A kernel, by its name in a binary.
struct Function {
  const void* image;
  int architecture;
  const char* name;
};

// Turns a word with a double into one that starts with that float.
void narrow(int64_t& word) {
  double real;
  memcpy(&real, &word, sizeof real);
  const float single = real;
  memcpy(&word, &single, sizeof single);
}

// One of a stencil's kernels, as `LaunchConfig` has it. `arguments` are places among a call's values, and `floats` those
// arguments that have single precision. `mailbox` is an argument's number, or -1.
struct Launch {
  Function function;
  List<int> arguments, floats;
  List<Scratch> scratch;
  List<Passed> passed;
  int64_t threads, tile[3], most_tiles[3], most_blocks, shared_bytes[2];
  int mailbox;

  int64_t blocks(const int64_t* domain) const {
    int64_t count = 1;
    for (int axis = 0; axis < 3; ++axis) {
      const int64_t tiles = tile[axis] ? (domain[axis] - 1) / tile[axis] + 1 : 1;
      count *= most_tiles[axis] ? lesser(tiles, most_tiles[axis]) : tiles;
    }
    return most_blocks ? lesser(count, most_blocks) : count;
  }
};

// A stencil's kernels, in the order in which they run. `caches` has one for each.
struct Code {
  List<Launch> launches;
  List<Size> transients;
  Cache* caches;
};

// What stencil.h and program.h ask of a device, for one call on one stream. cpu.h has the other one.
class Device {
 public:
  explicit Device(void* stream) : stream(stream) {}

  void* const stream;

  // The thread's context. One that has none gets that of the first GPU.
  void* context() {
    if (!current) enter(0);
    return current;
  }

  // Refuses an array that is not on the current GPU. A thread without a context gets that of the first array's GPU.
  void require(const char* name, const Array& array) {
    if (!array.high) return;
    const Driver& cuda = driver();
    int owner = -1, own = -1;
    unsigned is_managed = 0;
    const int error = cuda.cuPointerGetAttribute(&owner, pointer_device, array.address);
    if (error != invalid_value && error != invalid_context) cuda.check(error, "finding an array's GPU");
    if (error || owner < 0)
      fail(bad_argument, "Field '%s' is not in GPU memory, but the bundle runs on the GPU", name);
    if (!current) enter(owner);
    cuda.check(cuda.cuDeviceGet(&own, owner), "finding an array's GPU");
    if (own != gpu && (cuda.cuPointerGetAttribute(&is_managed, pointer_is_managed, array.address) || !is_managed))
      fail(bad_argument, "Field '%s' is on GPU %d, but the current one is %d", name, owner, gpu);
  }

  // Fails if the GPU has come to a fault in one of this thread's calls.
  void check_earlier_calls() { check_mailbox("\nIt happened in an earlier call on the GPU, which did not wait."); }

  void check_mailbox(const char* note) {
    if (!mailboxes.first) return;
    volatile int64_t* word = mailboxes.of(context());
    if (const int64_t number = word ? *word : 0) {
      *word = 0;
      fail_with_fault(number, note);
    }
  }

  void synchronize() {
    context();
    driver().check(driver().cuStreamSynchronize(stream), "waiting for the GPU");
  }

  void wait() {
    synchronize();
    check_earlier_calls();
  }

  static constexpr bool is_host = false;

  // A block of the GPU's with a copy of these bytes, for a state.
  int64_t adopt(const char* host, int64_t bytes) {
    int64_t memory = 0;
    context();
    driver().check(driver().cuMemAlloc_v2(&memory, bytes + 1), "allocating a state");
    try {
      upload(memory, host, bytes);
    } catch (Status) {
      disown(memory);
      throw;
    }
    return memory;
  }

  // This waits for the work that uses it.
  void disown(int64_t memory) {
    context();
    driver().cuMemFree_v2(memory);
  }

  // Copies once the stream's work so far has ended.
  void download(char* host, int64_t memory, int64_t bytes) {
    synchronize();
    if (bytes) driver().check(driver().cuMemcpyDtoH_v2(host, memory, bytes), "copying to the host");
  }

  // Returns when the bytes have arrived, which those of pageable memory do later than the copy returns.
  void upload(int64_t memory, const char* host, int64_t bytes) {
    if (bytes) driver().check(driver().cuMemcpyHtoD_v2(memory, host, bytes), "copying to the GPU");
    driver().check(driver().cuStreamSynchronize(nullptr), "copying to the GPU");
  }

  // Words that start as zeros. With unified addressing, a kernel reaches them at the host's address.
  volatile int64_t* pinned(int64_t count) {
    void* made;
    driver().check(driver().cuMemAllocHost_v2(&made, count * sizeof(int64_t)), "allocating pinned memory");
    return static_cast<int64_t*>(memset(made, 0, count * sizeof(int64_t)));
  }

  // The address of this thread's word for faults.
  int64_t mailbox() {
    volatile int64_t*& word = mailboxes.of(context());
    if (!word) word = pinned(1);
    return int64_t(word);
  }

  int64_t allocate(int64_t bytes) {
    int64_t memory = 0;
    driver().check(driver().cuMemAllocFromPoolAsync(&memory, bytes, pool(), stream), "allocating scratch");
    return memory;
  }

  static constexpr bool has_cheap_copies = false;

  void copy(int64_t to, int64_t from, int64_t bytes, int64_t pitch, int64_t rows) {
    const Driver& cuda = driver();
    if (rows == 1 || bytes > pitch || pitch > INT32_MAX)
      return cuda.check(cuda.cuMemcpyDtoDAsync_v2(to, from, (rows - 1) * pitch + bytes, stream), "copying an input");
    const RowCopy copy = {{0, 0, device_memory, nullptr, from, nullptr, pitch},
                          {0, 0, device_memory, nullptr, to, nullptr, pitch}, bytes, rows};
    cuda.check(cuda.cuMemcpy2DAsync_v2(&copy, stream), "copying an input");
  }

  void release(int64_t memory) { driver().cuMemFreeAsync(memory, stream); }

  void run(const Code& code, const int64_t* values) {
    int64_t transients[code.transients.size() + 1], bytes = 0, count = 0;
    for (const Size& size : code.transients) transients[count++] = bytes, bytes += size.on(values + 1, 1);
    const int64_t memory = bytes ? allocate(bytes) : 0;
    for (int64_t n = 0; n < count; ++n) transients[n] += memory;
    Cache* cache = code.caches;
    try {
      for (const Launch& each : code.launches) launch(each, *cache++, values, transients);
    } catch (Status) {
      if (memory) release(memory);
      throw;
    }
    if (memory) release(memory);
  }

  void launch(const Launch& code, Cache& cache, const int64_t* values, const int64_t* transients) {
    const int64_t* domain = values + 1;
    const int64_t blocks = code.blocks(domain), shared_bytes = code.shared_bytes[0] + code.shared_bytes[1] * domain[2];
    if (blocks > INT32_MAX) fail(bad_argument, "Compute domain %s needs more blocks than a launch has", Tuple(domain, 3).text);
    void* function = load(code.function, cache, shared_bytes);
    const int count = code.arguments.size();
    int64_t words[count + 1], bytes = 0;
    void* arguments[count + 1];
    for (int n = 0; n < count; ++n) words[n] = values[code.arguments.begin()[n]], arguments[n] = words + n;
    const int64_t callers_mailbox = values[0] & ~flag_bits;
    if (code.mailbox >= 0) words[code.mailbox] = callers_mailbox ? callers_mailbox : mailbox();
    for (int n : code.floats) narrow(words[n]);
    for (const Passed& passed : code.passed) words[passed.argument] = transients[passed.transient];
    for (const Scratch& scratch : code.scratch) words[scratch.argument] = bytes, bytes += scratch.size.on(domain, blocks);
    const int64_t memory = bytes ? allocate(bytes) : 0;
    for (const Scratch& scratch : code.scratch) words[scratch.argument] += memory;
    const int error = driver().cuLaunchKernel(function, blocks, 1, 1, code.threads, 1, 1, shared_bytes, stream, arguments, nullptr);
    if (memory) release(memory);
    driver().check(error, count > 512 ? "launching a kernel with so many fields that it needs a driver for CUDA 12.1"
                                      : "launching a kernel");
  }

  // A kernel in this context, which may then have so much shared memory.
  void* load(const Function& kernel, Cache& cache, int64_t shared_bytes) {
    const Driver& cuda = driver();
    const char* action = "loading a kernel";
    const Lock lock(cache.mutex);
    Loaded& loaded = cache.of(context());
    if (!loaded.function) {
      int major, minor;
      void *module, *function;
      cuda.check(cuda.cuDeviceGetAttribute(&major, capability_major, gpu), action);
      cuda.check(cuda.cuDeviceGetAttribute(&minor, capability_minor, gpu), action);
      if (10 * major + minor != kernel.architecture)
        fail(device_failed, "This bundle was built for sm_%d, and this GPU is sm_%d%d\nBuild it with `--target sm_%d%d`.",
             kernel.architecture, major, minor, major, minor);
      cuda.check(cuda.cuModuleLoadData(&module, kernel.image), action);
      cuda.check(cuda.cuModuleGetFunction(&function, module, kernel.name), action);
      loaded = {function, default_shared_bytes};
    }
    if (shared_bytes > loaded.shared_bytes) {
      cuda.check(cuda.cuFuncSetAttribute(loaded.function, most_dynamic_shared_bytes, shared_bytes), "asking for shared memory");
      loaded.shared_bytes = shared_bytes;
    }
    return loaded.function;
  }

 private:
  void enter(int ordinal) {
    const Driver& cuda = driver();
    const char* action = "finding the current GPU";
    cuda.check(cuda.cuCtxGetCurrent(&current), action);
    if (!current) {
      cuda.check(cuda.cuDeviceGet(&gpu, ordinal), action);
      cuda.check(cuda.cuDevicePrimaryCtxRetain(&current, gpu), action);
      cuda.check(cuda.cuCtxSetCurrent(current), action);
    }
    cuda.check(cuda.cuCtxGetDevice(&gpu), action);
  }

  // The pool for scratch. It is our own, since the default one gives its memory back whenever the host waits for the GPU.
  void* pool() {
    const Lock lock(pools.mutex);
    void*& kept = pools.of(context());
    if (!kept) {
      const PoolProperties properties = {pinned_allocation, 0, on_device, gpu, {}};
      uint64_t all = UINT64_MAX;
      void* made;
      driver().check(driver().cuMemPoolCreate(&made, &properties), "allocating scratch");
      driver().check(driver().cuMemPoolSetAttribute(made, pool_release_threshold, &all), "allocating scratch");
      kept = made;
    }
    return kept;
  }

  void* current = nullptr;
  int gpu = -1;
};

}  // namespace
