// Stands in for libcuda.so.1, with the declarations of cuda.h. It runs a kernel's own source on the CPU,
// and refuses what a GPU with sm_90 would, as well as a launch that writes just beyond its memory.
#include <cuda.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <functional>
#include <iterator>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "../../../simulated_gpu/blocks.h"

namespace {

using simulated::guard, simulated::is_intact, simulated::most_shared_bytes, simulated::unset;
using Call = std::function<void()>;

// `bind` copies a launch's arguments, as CUDA does.
struct Kernel {
  const char *cubin, *name;
  std::function<Call(void**)> bind;
  size_t granted = 48 * 1024;
};

template <class... A, size_t... N> Call bound(void (*kernel)(A...), void** values, std::index_sequence<N...>) {
  return std::bind(kernel, *static_cast<A*>(values[N])...);
}

template <class... A> std::function<Call(void**)> launcher(void (*kernel)(A...)) {
  return [kernel](void** values) { return bound(kernel, values, std::index_sequence_for<A...>()); };
}

}  // namespace

#include "kernels.h"  // which the test writes: the sources, and `Kernel kernels[]`

namespace {

std::map<CUdeviceptr, size_t> blocks;
std::set<CUdeviceptr> pooled;
std::set<CUstream> busy;
thread_local CUcontext current;
char identities[64], *next_stream = identities + 2;
const auto primary = CUcontext(identities);
const auto only_pool = CUmemoryPool(identities + 1);

CUresult require(bool holds, CUresult error = CUDA_ERROR_INVALID_VALUE) { return holds ? CUDA_SUCCESS : error; }
int setting(const char* name, int usual) { return getenv(name) ? atoi(getenv(name)) : usual; }

bool is_allocated(CUdeviceptr start, size_t bytes) {
  auto after = blocks.upper_bound(start);
  return after != blocks.begin() && (--after, start + bytes <= after->first + after->second);
}

// Work on two streams at once would be a race in these tests.
CUresult queue(CUstream stream) {
  busy.insert(stream);
  return current ? require(busy.size() == 1, CUDA_ERROR_ILLEGAL_STATE) : CUDA_ERROR_INVALID_CONTEXT;
}

// A launch, or a node of a graph. `after` has the numbers of the nodes that it waits for.
struct Launch {
  Kernel* kernel;
  unsigned blocks, threads, shared_bytes;
  Call call;
  std::vector<size_t> after;

  CUresult set(const CUDA_KERNEL_NODE_PARAMS& given) {
    kernel = (Kernel*)given.func, blocks = given.gridDimX, threads = given.blockDimX, shared_bytes = given.sharedMemBytes;
    call = kernel->bind(given.kernelParams);
    const bool is_flat = given.gridDimY * given.gridDimZ * given.blockDimY * given.blockDimZ == 1;
    return require(blocks && is_flat && threads <= 1024 && shared_bytes <= kernel->granted && !given.extra && !given.kern);
  }

  CUresult run() const {
    const auto body = [](const void* call) { (*static_cast<const Call*>(call))(); };
    if (!simulated::run_blocks(body, &call, blocks, threads, shared_bytes)) return CUDA_ERROR_ILLEGAL_ADDRESS;
    for (const auto& [start, bytes] : ::blocks)
      if (!is_intact((void*)(start + bytes))) return CUDA_ERROR_ILLEGAL_ADDRESS;
    return CUDA_SUCCESS;
  }
};

// A node's handle is its number plus 1.
using Graph = std::vector<Launch>;

// Scratch that is never given back is a leak.
struct AtExit {
  ~AtExit() {
    if (!pooled.empty()) abort();
  }
} at_exit;

}  // namespace

CUresult cuInit(unsigned) { return require(setting("SIMULATED_GPUS", 1), CUDA_ERROR_NO_DEVICE); }
CUresult cuGetErrorString(CUresult error, const char** text) {
  static std::string kept;
  return *text = (kept = "error " + std::to_string(error)).c_str(), CUDA_SUCCESS;
}
CUresult cuDeviceGet(CUdevice* gpu, int ordinal) { return *gpu = 0, require(ordinal == 0); }
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
  const bool is_major = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR;
  *value = is_major ? setting("SIMULATED_MAJOR", 9) : 0;
  return require(is_major || attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
}
CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice) { return *context = primary, CUDA_SUCCESS; }
CUresult cuCtxGetCurrent(CUcontext* context) { return *context = current, CUDA_SUCCESS; }
CUresult cuCtxSetCurrent(CUcontext context) { return require((current = context) == primary); }
CUresult cuCtxGetDevice(CUdevice* gpu) { return *gpu = 0, require(current, CUDA_ERROR_INVALID_CONTEXT); }
CUresult cuCtxGetId(CUcontext context, unsigned long long* id) { return *id = 1, require(context == primary); }
CUresult cuStreamCreate(CUstream* stream, unsigned) { return *stream = CUstream(next_stream++), CUDA_SUCCESS; }
CUresult cuStreamSynchronize(CUstream stream) { return busy.erase(stream), CUDA_SUCCESS; }

CUresult cuPointerGetAttribute(void* value, CUpointer_attribute attribute, CUdeviceptr address) {
  *static_cast<int*>(value) = 0;
  return require(attribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL && is_allocated(address, 1));
}

CUresult cuMemAlloc(CUdeviceptr* memory, size_t bytes) {
  blocks[*memory = CUdeviceptr(memset(malloc(bytes + guard), unset, bytes + guard))] = bytes;
  return require(current, CUDA_ERROR_INVALID_CONTEXT);
}
CUresult cuMemFree(CUdeviceptr memory) { return free((void*)memory), require(blocks.erase(memory)); }
CUresult cuMemAllocHost(void** memory, size_t bytes) {
  *memory = memset(malloc(bytes), unset, bytes);
  return require(current, CUDA_ERROR_INVALID_CONTEXT);
}
CUresult cuMemPoolCreate(CUmemoryPool* pool, const CUmemPoolProps* given) {
  CUmemPoolProps wanted = {};
  wanted.allocType = CU_MEM_ALLOCATION_TYPE_PINNED, wanted.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  return *pool = only_pool, require(!memcmp(given, &wanted, sizeof wanted));
}
CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void*) {
  return require(pool == only_pool && attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD);
}
CUresult cuMemAllocFromPoolAsync(CUdeviceptr* memory, size_t bytes, CUmemoryPool pool, CUstream stream) {
  if (!setting("SIMULATED_MEMORY", 1)) return CUDA_ERROR_OUT_OF_MEMORY;
  cuMemAlloc(memory, bytes), pooled.insert(*memory);
  return pool == only_pool ? queue(stream) : CUDA_ERROR_INVALID_VALUE;
}
CUresult cuMemFreeAsync(CUdeviceptr memory, CUstream stream) {
  if (!pooled.erase(memory) || queue(stream)) abort();
  return blocks.erase(memory), free((void*)memory), CUDA_SUCCESS;
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, size_t bytes) {
  return memcpy((void*)to, from, bytes), require(is_allocated(to, bytes));
}
CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t bytes) {
  return memcpy(to, (void*)from, bytes), require(busy.empty(), CUDA_ERROR_NOT_READY);
}
CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  if (!is_allocated(to, bytes) || !is_allocated(from, bytes)) return CUDA_ERROR_INVALID_VALUE;
  return memcpy((void*)to, (void*)from, bytes), queue(stream);
}
CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D* copy, CUstream stream) {
  if (copy->srcMemoryType != CU_MEMORYTYPE_DEVICE || copy->dstMemoryType != CU_MEMORYTYPE_DEVICE) return CUDA_ERROR_INVALID_VALUE;
  CUresult result = CUDA_SUCCESS;
  for (size_t n = 0; n < copy->Height && !result; ++n)
    result = cuMemcpyDtoDAsync(copy->dstDevice + n * copy->dstPitch, copy->srcDevice + n * copy->srcPitch, copy->WidthInBytes, stream);
  return result;
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  for (Kernel& kernel : kernels) {
    std::ifstream file(kernel.cubin, std::ios::binary);
    if (std::equal(std::istreambuf_iterator<char>(file), {}, static_cast<const char*>(image)))
      return *module = CUmodule(&kernel), require(current, CUDA_ERROR_INVALID_CONTEXT);
  }
  return CUDA_ERROR_INVALID_IMAGE;
}
CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  for (Kernel& kernel : kernels)
    if (!strcmp(kernel.cubin, ((Kernel*)module)->cubin) && !strcmp(kernel.name, name))
      return *function = CUfunction(&kernel), CUDA_SUCCESS;
  return CUDA_ERROR_NOT_FOUND;
}
CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int bytes) {
  ((Kernel*)function)->granted = bytes;
  return require(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES && bytes <= most_shared_bytes);
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream, void** values,
                        void** extra) {
  Launch launch;
  CUresult result = launch.set({function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes, values, extra});
  return result || (result = launch.run()) ? result : queue(stream);
}

CUresult cuGraphCreate(CUgraph* graph, unsigned flags) { return *graph = CUgraph(new Graph), require(!flags); }
CUresult cuGraphAddKernelNode(CUgraphNode* node, CUgraph handle, const CUgraphNode* after, size_t count,
                              const CUDA_KERNEL_NODE_PARAMS* parameters) {
  Graph& graph = *(Graph*)handle;
  Launch& launch = graph.emplace_back();
  for (size_t n = 0; n < count; ++n) launch.after.push_back(size_t(after[n]) - 1);
  return *node = CUgraphNode(graph.size()), launch.set(*parameters);
}
CUresult cuGraphInstantiate(CUgraphExec* instance, CUgraph graph, unsigned long long flags) {
  return *instance = CUgraphExec(new Graph(*(Graph*)graph)), require(!flags);
}
CUresult cuGraphExecKernelNodeSetParams(CUgraphExec instance, CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS* parameters) {
  return ((Graph*)instance)->at(size_t(node) - 1).set(*parameters);
}

// Runs the last node that is ready first, so that a missing dependence shows.
CUresult cuGraphLaunch(CUgraphExec instance, CUstream stream) {
  const Graph& graph = *(Graph*)instance;
  std::set<size_t> done;
  while (done.size() < graph.size()) {
    size_t n = graph.size() - 1;
    while (done.count(n) || !std::all_of(graph[n].after.begin(), graph[n].after.end(), [&](size_t each) { return done.count(each); })) --n;
    if (const CUresult error = graph[n].run()) return error;
    done.insert(n);
  }
  return queue(stream);
}
