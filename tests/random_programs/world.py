"""One run of a case: its arrays, its callbacks, and everything that can be seen of them after a call."""

import functools
import importlib
import importlib.util
import sys
import zlib
from types import SimpleNamespace

import numpy as np

from stencilgen import gtscript, storage
from stencilgen.errors import ArgumentError
from stencilgen.gtscript import PARALLEL, Field, computation, interval
from stencilgen.runtime.arrays.memory import address

REFUSED = "refused"


def _copy(src: Field[float], out: Field[float]):
    with computation(PARALLEL), interval(...):
        out = src  # noqa: F841


@functools.cache
def _copier(backend):
    return gtscript.stencil(backend if "gpu" in backend else "numpy", _copy)


class _PoisonedEmpty:
    """An array module whose empty arrays hold a chosen value."""

    def __init__(self, xp, poison):
        self._xp, self._poison = xp, poison

    def __getattr__(self, name):
        return getattr(self._xp, name)

    def empty(self, shape):
        return self._xp.full(shape, self._poison)

    def empty_like(self, array):
        return self._xp.full_like(array, self._poison)


class World:
    """`poison` stands for undefined values. With `wrap=None`, the step runs undecorated.

    Each float is off by a random part of `jitter`, as if it had been rounded differently.
    """

    def __init__(self, case, backend, wrap=None, mark_scratch=None, poison=-77.25, jitter=0.0):
        self.case, self.backend, self.wrap, self.mark_scratch = case, backend, wrap, mark_scratch
        self.xp, self.poison = importlib.import_module("cupy" if "gpu" in backend else "numpy"), poison
        self.allocations, self.scratch_arrays, self.entries, self.stirs = {}, [], [], 0
        self.exec_info, self.jitter = {}, jitter
        # Holding each object keeps its id unique, and shows a later call that writes to an old result.
        self.seen = {}

    def load(self, path):
        """Returns the case's generator of calls."""
        spec = importlib.util.spec_from_file_location(f"random_program_{id(self)}", path)
        self.module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        vars(self.module).update(
            world=self,
            BACKEND=self.backend,
            xp=self.xp if self.wrap else _PoisonedEmpty(self.xp, self.poison),
            program=self.wrap or (lambda function: function),
        )
        spec.loader.exec_module(self.module)
        self.model = self.module.Model()
        return self.module.calls(self.model)

    def unload(self):
        sys.modules.pop(f"random_program_{id(self)}", None)

    def field(self, name, axes="IJK", dtype=np.float64, shape=None):
        shape = shape or tuple(self.case.shape["IJK".index(axis)] for axis in axes)
        layout = self.case.layout
        if layout == "mixed":
            layout = ("storage", "KJI", "IJK", "JKI")[zlib.crc32(name.encode()) % 4]
        if layout == "storage":
            backend = "dace:cpu" if self.xp is np else "dace:gpu"
            whole = array = storage.empty(shape, dtype, backend=backend, dimensions=list(axes))
        else:  # with guard values on every side
            order = [axes.index(axis) for axis in layout if axis in axes]
            whole = self.xp.empty([shape[n] + 2 for n in order], dtype)
            whole = whole.transpose(*np.argsort(order).tolist())
            array = whole[(slice(1, -1),) * len(axes)]
        self.allocations[name] = whole
        self.seen[id(array)] = name, array
        self._randomise(name)
        return array

    def array(self, name, shape, dtype):
        """An array of any rank and type. In a mixed layout it has guard values on every side."""
        order, margin = list(range(len(shape)))[:: -1 if self.case.layout == "F" else 1], 0
        if self.case.layout == "mixed":
            order, margin = np.random.default_rng(zlib.crc32(name.encode())).permutation(order).tolist(), 1
        whole = self.xp.empty([shape[axis] + 2 * margin for axis in order], dtype)
        whole = self.allocations[name] = whole.transpose(*np.argsort(order).tolist())
        array = whole[tuple(slice(margin, margin + size) for size in shape)]
        self.seen[id(array)] = name, array
        self._randomise(name)
        return array

    def scratch(self, array):
        array[...] = self.poison
        self.scratch_arrays.append(array)
        return self.mark_scratch(array) if self.mark_scratch else array

    def stir(self):
        """New values everywhere, since smooth or constant fields hide a wrong offset."""
        self.stirs += 1
        for name in self.allocations:
            self._randomise(name)
        self._poison_scratch()

    def log(self, *values):
        self.entries.append([value.copy() if hasattr(value, "shape") else value for value in values])
        return len(self.entries) % 3

    def execute(self, statement, **names):
        """A callback that no analysis of source can see into."""
        exec(statement, vars(self.module) | {"self": self.model} | names)

    def read_scratch(self):
        """What a stencil gets from each scratch array, and from one side of it."""
        facts = {}
        for n, array in enumerate(self.scratch_arrays):
            for name, part in (("all", array), ("a side", array[:2])):
                try:
                    _copier(self.backend)(part, copy := self.xp.empty_like(part))
                    facts[f"scratch: {name} of {n}"] = self._on_host(copy)
                except ArgumentError:
                    facts[f"scratch: {name} of {n}"] = REFUSED
        return facts

    def observe(self, result):
        """By path: a text that must be equal, or numbers that must agree."""
        for array in self.scratch_arrays:
            array[...] = 0
        facts = {"log: length": str(len(self.entries))}
        facts["exec_info"] = repr(sorted((k, k.endswith("_time") or v) for k, v in self.exec_info.items()))
        for n, entry in enumerate(self.entries):
            for m, value in enumerate(entry):
                facts[f"log: type of value {m} in entry {n}"] = type(value).__name__
                facts[f"log: value {m} in entry {n}"] = self._on_host(value)
        self._describe("result", result, facts)
        self._describe("self", self.model, facts)
        for label, value in self.seen.values():
            if isinstance(value, self.xp.ndarray):
                facts[f"array: {label}"] = self._on_host(value)
        facts |= {f"guards: {name}": self._on_host(whole) for name, whole in self.allocations.items()}
        self._poison_scratch()
        return facts

    def _describe(self, path, value, facts):
        is_array = isinstance(value, self.xp.ndarray)
        if isinstance(value, int | float | complex | np.generic) or (is_array and value.ndim == 0):
            facts[f"type: {path}"], facts[f"scalar: {path}"] = type(value).__name__, self._on_host(value)
        elif value is None or isinstance(value, str):
            facts[f"type: {path}"] = repr(value)
        elif is_array:
            owners = [
                name for name, whole in self.allocations.items() if self.xp.may_share_memory(whole, value)
            ]
            facts[f"binding: {path}"] = f"{self._label(path, value)}, in the memory of {owners}"
        elif isinstance(value, list | tuple | dict):
            facts[f"type: {path}"] = f"{type(value).__name__} of {len(value)}"
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                self._describe(f"{path}[{key!r}]", item, facts)
        elif isinstance(value, SimpleNamespace) or type(value).__module__ == self.module.__name__:
            facts[f"binding: {path}"] = self._label(path, value)
            for name, item in vars(value).items():
                if not callable(item):
                    self._describe(f"{path}.{name}", item, facts)
        else:
            facts[f"type: {path}"] = type(value).__name__

    def _label(self, path, value):
        if id(value) not in self.seen and isinstance(value, self.xp.ndarray) and path.startswith("result"):
            # Equal views that a plan returns may be one object.
            returned = (each for each in self.seen.values() if "first at result" in each[0])
            if twin := next((label for label, other in returned if _is_same_view(value, other)), None):
                return twin
        return self.seen.setdefault(id(value), (f"object {len(self.seen)}, first at {path}", value))[0]

    def _on_host(self, value):
        return np.array(value.get() if hasattr(value, "get") else value)

    def _poison_scratch(self):
        for array in self.scratch_arrays:
            array[...] = self.poison

    def _randomise(self, name):
        whole = self.allocations[name]
        rng = np.random.default_rng([self.case.seed, self.stirs, zlib.crc32(name.encode())])
        kind = whole.dtype.kind
        values = rng.uniform(-1, 1, whole.shape) if kind in "fc" else rng.integers(-2, 3, whole.shape)
        if kind in "bc":
            values = values > 0 if kind == "b" else values + 1j * rng.uniform(-1, 1, whole.shape)
        if self.jitter and kind in "fc":
            values *= 1 + self.jitter * rng.uniform(-1, 1, whole.shape)
        whole[...] = self.xp.asarray(values)


def _is_same_view(array, other):
    def place(each):
        return address(each), each.shape, each.strides, each.dtype

    return type(array) is type(other) and array.size > 0 and place(array) == place(other)
