"""Stands in for CuPy with NumPy. As in CuPy, an array never moves to or from the host by itself."""

import functools
import sys
from collections.abc import Hashable
from types import ModuleType, SimpleNamespace

import numpy as np

from cupy import cuda

__version__ = "14.0.0+simulated"


class ndarray:
    __array_priority__, __hash__ = 100, None

    def __init__(self, shape, dtype=float, memptr=None, strides=None, order="C"):
        dtype, shape = np.dtype(dtype), tuple(np.atleast_1d(shape).astype(int).tolist())
        memptr = memptr or cuda.alloc(int(np.prod(shape)) * dtype.itemsize)
        if strides is None and order == "F":
            strides = np.empty(shape, dtype, order).strides
        interface = {"shape": shape, "typestr": dtype.str, "data": (memptr.ptr, False), "version": 3}
        interface["strides"] = None if strides is None else tuple(strides)
        self._host = np.asarray(SimpleNamespace(__array_interface__=interface, memory=memptr))
        self._memory, self.base = memptr.mem, None

    @property
    def data(self):
        return cuda.MemoryPointer(self._memory, self._host.ctypes.data - self._memory.ptr)

    @property
    def device(self):
        return cuda.Device()

    @property
    def __cuda_array_interface__(self):
        return self._host.__array_interface__ | {"stream": cuda.get_current_stream().ptr or 1}

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, **options):
        return self._host.__dlpack__(max_version=options.get("max_version"))

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`.")

    def __array_ufunc__(self, function, method, *operands, **options):
        return _on_device(getattr(function, method), operands, options)

    def __array_function__(self, function, types, arguments, options):
        return _on_device(function, arguments, options)

    def __reduce__(self):
        return array, (self.get(),)

    def _key(self, index):
        """An index for NumPy. As in CuPy, arrays of integers wrap round, and one element is a view."""
        parts = list(_plain(index if isinstance(index, tuple) else (index,), [], takes_hosts=True))
        parts = [np.asarray(each) if isinstance(each, list) and each else each for each in parts]
        kinds = [each.dtype.kind if isinstance(each, np.ndarray) else None for each in parts]
        counts = [int(each is not None and each is not ...) for each in parts]
        counts = [parts[n].ndim if kinds[n] == "b" else count for n, count in enumerate(counts)]
        axis = 0
        for place, kind in enumerate(kinds):
            if kind == "i" and axis < self.ndim and self.shape[axis]:
                parts[place] = parts[place].astype(int) % self.shape[axis]
            axis += self.ndim - np.sum(counts) if parts[place] is ... else counts[place]
        return (*parts, ...) if {type(each) for each in parts} <= {int} else tuple(parts)

    def __getitem__(self, index):
        return _wrapped(self._host[self._key(index)], [self])

    def __setitem__(self, index, value):
        self._host[self._key(index)] = _plain(value, [])

    def __iter__(self):
        return (self[n] for n in range(len(self)))

    def get(self, order="C"):
        return np.array(self._host, order=order)

    def set(self, values):
        self._host[...] = values


def _plain(value, seen, takes_hosts=False):
    if isinstance(value, ndarray):
        seen.append(value)
        return value._host
    if type(value) in (tuple, list):
        return type(value)(_plain(each, seen, takes_hosts) for each in value)
    if isinstance(value, np.ndarray) and value.ndim and not takes_hosts:
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    return value


def _wrapped(value, sources):
    """`value` on the device. It may be one of `sources`, or a view of one."""
    if isinstance(value, tuple | list):
        return (list if isinstance(value, list) else tuple)(_wrapped(each, sources) for each in value)
    if not isinstance(value, np.ndarray | np.generic):
        return value
    if same := [each for each in sources if each._host is value]:
        return same[0]
    made = object.__new__(ndarray)
    if bases := [each for each in sources if np.may_share_memory(each._host, value)]:
        made._host, made._memory = value, bases[0]._memory
        made.base = bases[0] if bases[0].base is None else bases[0].base
    else:
        made._host, made.base = np.asarray(value), None
        made._memory = cuda.UnownedMemory(made._host.ctypes.data, value.nbytes, made._host)
    return made


def _on_device(function, arguments, options):
    seen = []
    arguments, options = _plain(arguments, seen), {name: _plain(each, seen) for name, each in options.items()}
    with np.errstate(all="ignore"):
        return _wrapped(function(*arguments, **options), seen)


def _method(name):
    def method(*arguments, **options):
        if "__" in name and type(arguments[-1]) is not ndarray and _has_own_ufuncs(arguments[-1]):
            return NotImplemented
        return _on_device(getattr(np.ndarray, name), arguments, options)

    method.__name__ = name
    return method


def _has_own_ufuncs(value):
    return not isinstance(value, np.ndarray) and hasattr(value, "__array_ufunc__")


_OPERATORS = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift"
_OTHER_OPERATORS = "abs neg pos invert eq ne lt le gt ge"
_METHODS = (
    "all any argmax argmin astype clip conj conjugate copy cumprod cumsum diagonal dot fill flatten max mean"
    " min nonzero prod ravel repeat reshape round sort squeeze std sum swapaxes take trace transpose var view"
)
_CONVERSIONS = "item tolist tobytes __len__ __bool__ __int__ __float__ __complex__ __format__ __repr__"
_specials = [side + name for name in _OPERATORS.split() for side in ("", "r", "i")] + _OTHER_OPERATORS.split()
for _name in _METHODS.split() + [f"__{name}__" for name in _specials]:
    setattr(ndarray, _name, _method(_name))
for _name in _CONVERSIONS.split():
    setattr(ndarray, _name, lambda self, *arguments, name=_name: getattr(self._host, name)(*arguments))
for _name in ("shape", "ndim", "size", "strides", "dtype", "itemsize", "nbytes", "flags"):
    setattr(ndarray, _name, property(lambda self, name=_name: getattr(self._host, name)))
for _name in ("T", "real", "imag"):
    setattr(ndarray, _name, property(lambda self, name=_name: _wrapped(getattr(self._host, name), [self])))


class ufunc:
    def __init__(self, function):
        self._function, self.__name__, self.name = function, function.__name__, f"cupy_{function.__name__}"
        self.nin, self.nout = function.nin, function.nout

    def __call__(self, *operands, **options):
        if others := [each for each in operands if type(each) is not ndarray and _has_own_ufuncs(each)]:
            return others[0].__array_ufunc__(self._function, "__call__", *operands, **options)
        return _on_device(self._function, operands, options)

    def __getattr__(self, name):
        return _like(getattr(self._function, name))


class _Grid:
    def __init__(self, grid):
        self._grid = grid

    def __getitem__(self, index):
        return _wrapped(self._grid[index], [])


@functools.cache
def _like(original):
    """What CuPy has in place of something of NumPy's."""
    if isinstance(original, np.ufunc):
        return ufunc(original)
    if original is np.mgrid or original is np.ogrid:
        return _Grid(original)
    if isinstance(original, type) or not (callable(original) and hasattr(original, "__name__")):
        return original

    def function(*arguments, **options):
        return _on_device(original, arguments, options)

    function.__name__ = function.__qualname__ = original.__name__
    return function


def _module_like(original):
    module = ModuleType(original.__name__.replace("numpy", "cupy"))
    sys.modules[module.__name__] = module
    vars(module).update({name: _like(getattr(original, name)) for name in original.__all__})
    return module


def asarray(value, dtype=None, order=None):
    if not isinstance(value, ndarray) and (interface := getattr(value, "__cuda_array_interface__", None)):
        memory = cuda.MemoryPointer(cuda.UnownedMemory(interface["data"][0], 0, value), 0)
        value = ndarray(interface["shape"], interface["typestr"], memory, interface.get("strides"))
    if isinstance(value, ndarray):
        return _on_device(np.asarray, (value, dtype, order), {})
    return array(value, dtype, order=order or "K")


def array(value, dtype=None, copy=True, order="K"):
    return _wrapped(np.array(_plain(value, [], takes_hosts=True), dtype, order=order), [])


def empty(shape, dtype=float, order="C"):
    return ndarray(shape, dtype, order=order)


def gradient(*arguments, **options):
    slopes = _on_device(np.gradient, arguments, options)
    return list(slopes) if isinstance(slopes, tuple) else slopes


def asnumpy(value, order="C"):
    return value.get(order) if isinstance(value, ndarray) else np.asarray(value)


def from_dlpack(value):
    on_host = type("Export", (), {"__dlpack__": staticmethod(value.__dlpack__)})
    return _wrapped(np.from_dlpack(on_host()), [])


def get_default_memory_pool():
    return SimpleNamespace(free_bytes=lambda: 0)


fft, linalg, random = map(_module_like, (np.fft, np.linalg, np.random))
for _name, _value in list(vars(np).items()):
    if not (_name.startswith("_") or isinstance(_value, ModuleType)):
        globals().setdefault(_name, _like(_value) if isinstance(_value, Hashable) else _value)
