"""Stands in for `cupy.cuda`, with one H100 whose memory is the host's. A launch runs its kernel at once."""

import ctypes
import tempfile
import threading
import time
from types import SimpleNamespace

import numpy as np

_kernels, _lock = [None], threading.Lock()


class CudaError(RuntimeError):
    pass


class MemoryPointer:
    def __init__(self, mem, offset):
        self.mem, self.ptr, self.device_id = mem, mem.ptr + offset, 0

    def __add__(self, offset):
        return MemoryPointer(self.mem, self.ptr - self.mem.ptr + offset)


def UnownedMemory(ptr, size, owner, device_id=0):
    return SimpleNamespace(ptr=ptr, size=size, owner=owner)


def alloc(size):
    """Fresh memory holds NaN, and is aligned as CuPy's is."""
    block = np.full(size + 256, 0xFF, np.uint8)
    return MemoryPointer(UnownedMemory(block.ctypes.data - block.ctypes.data % -256, size, block), 0)


class alloc_pinned_memory(bytearray):
    def __init__(self, size):
        super().__init__(max(size, 1))
        self.ptr = np.frombuffer(self, np.uint8).ctypes.data

    def size(self):
        return len(self)


class _Module:
    def load(self, cubin):
        with tempfile.NamedTemporaryFile(suffix=".so") as file:
            file.write(cubin)
            file.flush()
            self._library = ctypes.CDLL(file.name)

    def get_function(self, name):
        find_sizes, launch = self._library[f"sizes_{name}"], self._library[f"launch_{name}"]
        find_sizes.restype, launch.restype = ctypes.POINTER(ctypes.c_int64), ctypes.c_bool
        sizes = find_sizes()
        _kernels.append(SimpleNamespace(launch=launch, sizes=sizes[1 : 1 + sizes[0]], granted=48 * 1024))
        return SimpleNamespace(ptr=len(_kernels) - 1)


def bind(function, blocks, threads, shared_bytes, pointers):
    """A launch with a copy of its arguments, as CUDA makes."""
    kernel = _kernels[function]
    if not (0 < blocks < 2**31 and 0 < threads <= 1024 and shared_bytes <= kernel.granted):
        raise CudaError("CUDA_ERROR_INVALID_VALUE")
    Pointers = ctypes.c_void_p * len(kernel.sizes)
    values = list(map(ctypes.string_at, Pointers.from_address(pointers), kernel.sizes))
    copies = (ctypes.c_char_p * len(values))(*values)

    def launch():
        with _lock:
            if not kernel.launch(copies, blocks, threads, shared_bytes):
                raise CudaError("CUDA_ERROR_ILLEGAL_ADDRESS")

    return launch


def _launch_kernel(function, blocks, _y, _z, threads, _v, _w, shared_bytes, stream, pointers, extra):
    bind(function, blocks, threads, shared_bytes, pointers)()


def _grant(function, attribute, shared_bytes):
    if shared_bytes > Device.attributes["MaxSharedMemoryPerBlockOptin"]:
        raise CudaError("CUDA_ERROR_INVALID_VALUE")
    _kernels[function].granted = shared_bytes


def _nothing(*arguments, **options):
    pass


class Device:
    id, compute_capability, synchronize, use, __enter__, __exit__ = 0, "90", *[_nothing] * 4
    attributes = {  # noqa: RUF012
        "MultiProcessorCount": 132,
        "MaxSharedMemoryPerMultiprocessor": 228 * 1024,
        "MaxSharedMemoryPerBlockOptin": 227 * 1024,
        "L2CacheSize": 50 * 2**20,
        "MaxRegistersPerMultiprocessor": 65536,
        "MaxThreadsPerMultiProcessor": 2048,
    }
    __init__ = _nothing


class Event:
    done, ptr, __init__, synchronize = True, 1, _nothing, _nothing

    def record(self, stream=None):
        self.time = time.perf_counter()


class Stream:
    done, synchronize, wait_event = True, _nothing, _nothing

    def __init__(self, null=False, non_blocking=False):
        self.ptr = 0 if null else id(self)

    def __enter__(self):
        _current.streams = (*_current.streams, self)
        return self

    def __exit__(self, *_):
        _current.streams = _current.streams[:-1]

    def record(self):
        return Event()


class _Current(threading.local):
    streams = (Stream(null=True),)


def get_current_stream():
    return _current.streams[-1]


def get_elapsed_time(first, last):
    return 1e3 * (last.time - first.time)


_current = _Current()
function = SimpleNamespace(Module=_Module)
memory = SimpleNamespace(OutOfMemoryError=MemoryError)
nvtx = SimpleNamespace(RangePush=_nothing, RangePop=_nothing)
driver = SimpleNamespace(
    CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES=8,
    CUDADriverError=CudaError,
    ctxGetCurrent=lambda: 1,
    funcSetAttribute=_grant,
    launchKernel=_launch_kernel,
)
runtime = SimpleNamespace(
    CUDARuntimeError=CudaError,
    deviceSynchronize=_nothing,
    driverGetVersion=lambda: 13000,
    getDevice=lambda: 0,
    getDeviceCount=lambda: 1,
    memcpyAsync=lambda target, source, size, kind, stream: ctypes.memmove(target, source, size),
    memcpyDeviceToHost=2,
    memcpyHostToDevice=1,
    memGetInfo=lambda: (2**32, 2**32),
    memsetAsync=lambda target, byte, size, stream: ctypes.memset(target, byte, size),
    pointerGetAttributes=lambda pointer: SimpleNamespace(device=0),
    setDevice=_nothing,
    streamWaitEvent=_nothing,
)
