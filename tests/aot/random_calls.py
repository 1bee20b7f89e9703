"""Calls a bundle of random stencils as C does, past all of Python's checks, and compares with Python's calls.

Most calls are a little wrong, or have arrays that overlap. For a long run:

    python -m tests.aot.random_calls FIRST_SEED STOP_SEED
"""

import contextlib
import ctypes
import math
import re
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path
from random import Random

import numpy as np

import stencilgen
from stencilgen import gtscript
from stencilgen.aot.manifest import HAS_DOMAIN, VALIDATE
from stencilgen.errors import ArgumentError, CheckError, GTError
from stencilgen.reference.memory import Located
from stencilgen.runtime.checks.arguments import CheckedCall
from tests.random_stencils import probes
from tests.random_stencils.arrays import _values
from tests.random_stencils.case import generate
from tests.random_stencils.check import imported
from tests.random_stencils.hooks import varied_schedule


@contextlib.contextmanager
def random_stencil(seed):
    """On the `numpy` backend, or None if it is refused or its results need a tolerance."""
    case = generate(seed)
    with imported(case.source) as module, warnings.catch_warnings(action="ignore"):
        try:
            stencil = gtscript.stencil("numpy", module.definition, strict=case.strict, **module.OPTIONS)
        except GTError:
            stencil = None
        yield stencil if case.exact else None


def check(seed, folder, calls=150):
    """Counts the outcomes."""
    with random_stencil(seed) as stencil:
        if stencil is None:
            return Counter()
        random, options = Random(seed), {}
        if seed % 4 == 3:
            domain = (
                random.randint(1, 9),
                random.randint(1, 9),
                stencil.domain_info.min_sequential_axis_size + 3,
            )
            options = {"origin": (8, 8, 8), "domain": _fitted(domain, stencil)}
        with varied_schedule(seed, "dace:cpu"):
            try:
                stencilgen.compile(
                    {"own": stencil}, folder, layouts=[random.choice(["KJI", "IJK"])], **options
                )
            except ArgumentError:  # it cannot be frozen on this domain
                return Counter()
        loaded = stencilgen.load(folder).own
        native = getattr(loaded, "stencil_object", loaded)._native
        return Counter(_compare(stencil, native, Random(f"{seed} {n}"), options) for n in range(calls))


def _fitted(domain, stencil):
    """With one point along the axes that a 2D or a 1D stencil lacks."""
    return tuple(1 if axis in stencil._defined.interface.absent_axes else n for axis, n in enumerate(domain))


def _arrangement(stencil, random, domain, frozen_origin):
    """For each field, where it lies in its type's pool, and its origin."""
    order, ends, places = random.choice(["KJI01", "IJK01", "01KJI", "01IJK", None]), Counter(), {}
    sloppiness, crowding = random.choice([0, 0, 0.05]), random.choice([0, 0.3, 0.6])
    for name, info in stencil.field_info.items():
        origin, shape = [], []
        for axis in map("IJK".index, info.axes):
            below, above = (
                max(n, 0)
                + random.choice([0, 0, 0, 1, 3])
                - random.randint(1, 2) * (random.random() < sloppiness)
                for n in info.boundary[axis]
            )
            origin.append(frozen_origin[axis] if frozen_origin else below)
            shape.append(max(1, origin[-1] + domain[axis] + above))
        shape += [size + (random.random() < sloppiness / 3) for size in info.data_dims]
        names, own = [*info.axes, *"01"[: len(info.data_dims)]], order or random.sample("IJK01", 5)
        strides, size = [0] * len(shape), 1
        for n in sorted(range(len(shape)), key=lambda n: -own.index(names[n])):
            strides[n] = size * (1 if order else random.choice([1, 1, 1, -1, 2]))
            size = abs(strides[n]) * shape[n]
        if random.random() < sloppiness:
            strides[random.randrange(len(shape))] = random.choice([0, 1, 3, 7])
        start = ends[info.dtype]
        alike = [place for other, place in places.items() if _kind(stencil.field_info[other]) == _kind(info)]
        if alike and random.random() < crowding:
            start, *layout = random.choice(alike)
            shape, strides, origin = layout if random.random() < 0.7 else (shape, strides, origin)
            start += random.choice([0, 0, 0, 1, *map(abs, strides), math.prod(shape) // 2])
        places[name] = start, shape, strides, tuple(origin)
        reach = sum(abs(stride) * (n - 1) for stride, n in zip(strides, shape, strict=True))
        ends[info.dtype] = max(ends[info.dtype], start + reach + 1 + random.choice([0, 9]))
    return places, ends


def _kind(info):
    return info.dtype, info.axes, info.data_dims


def _view(pool, start, shape, strides, _):
    start -= sum(min(0, stride) * (n - 1) for stride, n in zip(strides, shape, strict=True))
    return np.ndarray(shape, pool.dtype, pool, start * pool.itemsize, [n * pool.itemsize for n in strides])


def _compare(stencil, native, random, frozen):
    domain = frozen.get("domain") or tuple(random.choice([1, 2, 3, 4, 5, 7, 9, 19]) for _ in "IJK")
    if not frozen and random.random() < 0.7:
        domain = (*domain[:2], max(domain[2], stencil.domain_info.min_sequential_axis_size))
    if random.random() < 0.9:
        domain = _fitted(domain, stencil)
    places, ends = _arrangement(stencil, random, domain, frozen.get("origin"))
    numbers, interface = np.random.default_rng(random.getrandbits(32)), stencil._defined.interface
    start = {dtype: _values(numbers, (size,), dtype, False) for dtype, size in ends.items()}
    scalars = {name: _values(numbers, (), p.dtype, False)[()] for name, p in stencil.parameter_info.items()}
    scalars |= {"top": scalars["top"].dtype.type(domain[2] - 1)} if "top" in scalars else {}
    origins = {name: place[3] for name, place in places.items()}
    is_validated = not frozen and random.random() < 0.7
    has_domain = frozen or "top" in scalars or random.random() < 0.8

    def outcome(call):
        pools = {dtype: pool.copy() for dtype, pool in start.items()}
        arrays = {
            name: _view(pools[stencil.field_info[name].dtype], *place) for name, place in places.items()
        }
        try:
            call(arrays)
        except ArgumentError as refusal:
            assert _same(pools, start), "a refused call has written"
            return refusal.message.partition("\n")[0]
        except CheckError:  # of several faults any one is reported, and the outputs are unspecified
            return None
        return pools

    def from_python(arrays):
        given = domain if has_domain else None
        stencil(**arrays, **scalars, origin=origins, domain=given, validate_args=is_validated)

    def from_c(arrays):
        fields = {
            name: Located(field, arrays[name], origins[name]) for name, field in interface.fields.items()
        }
        call = CheckedCall(fields, scalars, domain if has_domain else (0, 0, 0))
        addresses = [each.array.ctypes.data for each in fields.values()]
        packed = native.launch(interface, call, int).words(addresses, [scalars[n] for n in interface.scalars])
        words = np.frombuffer(packed, np.int64).tolist()
        words[0] = VALIDATE * bool(is_validated or frozen) | HAS_DOMAIN * bool(has_domain)
        native.library.check(native.function(None, (ctypes.c_int64 * len(words))(*words)))

    expected, actual = outcome(from_python), outcome(from_c)
    if isinstance(actual, str) and "opposite edges meet" in actual:
        assert interface.has_regions
        return "needs freezing"
    if expected is None or actual is None:
        assert expected is actual, (expected, actual, domain, places)
        return "fault"
    if isinstance(expected, str) or isinstance(actual, str):
        assert isinstance(expected, str) and isinstance(actual, str), (expected, actual, domain, places)
        if actual != expected and not frozen:  # the library's text has `nk` where Python's has its value
            assert re.sub(r"n[ijk]([+-]\d+)?|\d+", "", actual) == re.sub(r"\d+", "", expected), (
                actual,
                expected,
            )
        return "refused"
    if not _same(actual, expected):
        again = probes.with_garbage(lambda: outcome(from_python))
        assert again is None or not _same(again, expected), (domain, places)
        return "undefined"
    return "equal"


def _same(first, second):
    return all(np.array_equal(first[kind], second[kind], equal_nan=kind.kind == "f") for kind in first)


if __name__ == "__main__":
    total = Counter()
    for seed in range(*map(int, sys.argv[1:])):
        with tempfile.TemporaryDirectory() as parent:
            total += (counts := check(seed, Path(parent, "random")))
        print(seed, dict(counts), flush=True)
    print(dict(total))
