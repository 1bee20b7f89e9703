"""CuPy, and GPU arrays of other libraries seen through it."""

import functools
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from stencilgen.errors import ArgumentTypeError, DeviceError


@functools.cache
def cupy() -> Any:
    try:
        import cupy
    except ImportError as problem:
        hint = 'Install "stencilgen[cuda12]" or "stencilgen[cuda13]", to match the driver, or use "dace:cpu".'
        raise DeviceError(
            f"the GPU backends need CuPy, which cannot be imported: {problem}", hint=hint
        ) from problem
    try:
        cupy.cuda.runtime.getDeviceCount()
    except cupy.cuda.runtime.CUDARuntimeError as problem:
        hint = 'Check the driver with `nvidia-smi`, and CUDA_VISIBLE_DEVICES, or use "dace:cpu".'
        raise DeviceError(f"no GPU can be used: {problem}", hint=hint) from problem
    return cupy


class Gpu(NamedTuple):
    number: int
    architecture: str
    shared_bytes: int
    """The most shared memory that one block can have."""


def current_gpu() -> Gpu:
    return _describe(cupy().cuda.runtime.getDevice())


@functools.cache
def _describe(number: int) -> Gpu:
    device = cupy().cuda.Device(number)
    return Gpu(number, device.compute_capability, device.attributes["MaxSharedMemoryPerBlockOptin"])


@contextmanager
def reported(action: str) -> Iterator[None]:
    """Turns CUDA's errors into ours, with what was being done."""
    cuda = cupy().cuda
    try:
        yield
    except cuda.memory.OutOfMemoryError as problem:
        raise DeviceError(f"out of GPU memory while {action}: {problem}") from problem
    except (cuda.driver.CUDADriverError, cuda.runtime.CUDARuntimeError) as problem:
        raise DeviceError(f"CUDA failed while {action}: {problem}") from problem


def allocate(size: int) -> Any:
    with reported("allocating an array"):
        return cupy().cuda.alloc(size)


def device_view(name: str, value: Any) -> Any:
    """Work that the array's owner has queued on its own stream comes before what is next queued on ours."""
    library = cupy()
    if isinstance(value, library.ndarray):
        return value
    try:
        stream = (
            getattr(value, "__cuda_array_interface__", {}).get("stream") if not _is_torch(value) else None
        )
        if stream is None and hasattr(value, "__dlpack__"):
            return library.from_dlpack(value)
        return library.asarray(value)
    except (BufferError, RuntimeError, TypeError, ValueError) as problem:
        raise ArgumentTypeError(f"Field '{name}' does not share its memory: {problem}") from problem


def is_read_only(value: Any) -> bool:
    return not _is_torch(value) and bool(
        getattr(value, "__cuda_array_interface__", {}).get("data", (0, False))[1]
    )


def owner_stream(value: Any) -> int | None:
    """The stream on which another library will next use its array, where that can be known."""
    if _is_torch(value):
        return int(sys.modules["torch"].cuda.current_stream(value.device).cuda_stream)
    if isinstance(value, cupy().ndarray):
        return None
    stream: int | None = getattr(value, "__cuda_array_interface__", {}).get("stream")
    return stream


def _is_torch(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)
