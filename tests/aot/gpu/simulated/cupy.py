"""As much of CuPy as a call of a bundle uses, on the simulated driver."""

import ctypes
from types import SimpleNamespace

import numpy as np

_driver = ctypes.CDLL("libcuda.so.1")
_LIKE_THE_HOSTS = "shape", "ndim", "strides", "dtype", "itemsize"


def _call(name, *arguments):
    error = _driver[name](*(ctypes.c_size_t(each) if isinstance(each, int) else each for each in arguments))
    assert error == 0, (name, error)


def _new(name, argument):
    _call(name, ctypes.byref(made := ctypes.c_size_t()), argument)
    return made.value


class ndarray:
    def __init__(self, host):
        self._like, self.data = host, SimpleNamespace(ptr=_new("cuMemAlloc_v2", host.nbytes), device_id=0)
        vars(self).update({name: getattr(host, name) for name in _LIKE_THE_HOSTS})
        _call("cuMemcpyHtoD_v2", self.data.ptr, host.ctypes.data, host.nbytes)

    def __dlpack_device__(self):
        return 2, 0

    def get(self):
        host = np.empty_like(self._like)
        _call("cuMemcpyDtoH_v2", host.ctypes.data, self.data.ptr, host.nbytes)
        return host


class _Stream:
    def __init__(self, null=False, non_blocking=False):
        self.ptr = 0 if null else _new("cuStreamCreate", int(non_blocking))

    def __enter__(self):
        _streams.append(self)

    def __exit__(self, *_):
        _streams.pop()

    def synchronize(self):
        _call("cuStreamSynchronize", self.ptr)


class _Event:
    """Kernels have run by the time that their launch returns."""

    done = True

    def __init__(self, disable_timing):
        pass

    def record(self, stream):
        pass

    def synchronize(self):
        pass


class _Error(RuntimeError):
    pass


_call("cuCtxSetCurrent", _new("cuDevicePrimaryCtxRetain", 0))
_streams, asarray = [_Stream(null=True)], ndarray
cuda = SimpleNamespace(
    Stream=_Stream,
    Event=_Event,
    alloc_pinned_memory=lambda size: SimpleNamespace(ptr=_new("cuMemAllocHost_v2", size)),
    get_current_stream=lambda: _streams[-1],
    driver=SimpleNamespace(CUDADriverError=_Error, ctxGetCurrent=lambda: 1),
    memory=SimpleNamespace(OutOfMemoryError=_Error),
    runtime=SimpleNamespace(
        getDeviceCount=lambda: 1,
        getDevice=lambda: 0,
        deviceSynchronize=lambda: _streams[-1].synchronize(),
        CUDARuntimeError=_Error,
    ),
)
