"""A call of a library's function that a plan keeps, with specs in place of its arrays and numbers."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from stencilgen.ir.modes import Device
from stencilgen.ir.types import DType
from stencilgen.programs.capture.numbers import scalars
from stencilgen.programs.capture.values import Flavour
from stencilgen.runtime import cuda
from stencilgen.runtime.arrays.complex_parts import joined


class ArraySpec(NamedTuple):
    """An array among the arguments or the results. `order` has its axes from the largest stride down."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    order: tuple[int, ...]
    device: Device


class NumberSpec(NamedTuple):
    """A number among the arguments that may change from call to call. A complex one is two sources."""

    dtype: DType
    flavour: Flavour
    is_complex: bool

    def value(self, sources: Iterator[Any]) -> Any:
        kind = scalars.python_type(self.dtype, self.flavour)
        real = kind(next(sources))
        value = joined(real, kind(next(sources))) if self.is_complex else real
        return cuda.cupy().asarray(value) if self.flavour is Flavour.CUPY else value


class SequenceSpec(NamedTuple):
    kind: type
    items: tuple[Any, ...]


class Constant(NamedTuple):
    """`text` tells 1 from 1.0 and True."""

    text: str
    value: Any


@dataclass(frozen=True)
class Invocation:
    """It holds nothing of the capture's. Its *operands* are the arrays and numbers that have specs."""

    function: Any
    arguments: tuple[Any, ...]
    keywords: tuple[tuple[str, Any], ...]
    takes_out: bool = False
    results: tuple[ArraySpec, ...] = ()

    def operands(self, sources: Iterable[Any]) -> list[Any]:
        """Those that the sources of its `LibraryCall` stand for."""
        remaining = iter(sources)
        return [
            each.value(remaining) if isinstance(each, NumberSpec) else next(remaining) for each in self.specs
        ]

    def samples(self) -> list[Any]:
        """Operands that any of the functions takes."""
        return [
            each.value(iter([1, 1])) if isinstance(each, NumberSpec) else _sample(each) for each in self.specs
        ]

    @functools.cached_property
    def specs(self) -> list[ArraySpec | NumberSpec]:
        found: list[ArraySpec | NumberSpec] = []
        self._filled(found.append)
        return found

    def bound(self, operands: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
        """The arguments and the keywords for the function."""
        remaining = iter(operands)
        return self._filled(lambda spec: next(remaining))

    def result(self, operands: Sequence[Any], **more: Any) -> Any:
        arguments, keywords = self.bound(operands)
        return self.function(*arguments, **keywords, **more)

    def __call__(self, sources: list[Any], targets: list[Any]) -> None:
        if self.takes_out:
            self.result(self.operands(sources), out=targets[0])
            return
        found = self.result(self.operands(sources))
        for target, value in zip(targets, found if type(found) is tuple else [found], strict=True):
            target[...] = value

    def _filled(self, fill: Callable[[Any], Any]) -> tuple[list[Any], dict[str, Any]]:
        def argument(spec: Any) -> Any:
            if isinstance(spec, SequenceSpec):
                return spec.kind(map(argument, spec.items))
            return spec.value if isinstance(spec, Constant) else fill(spec)

        return list(map(argument, self.arguments)), {name: argument(spec) for name, spec in self.keywords}


def _sample(spec: ArraySpec) -> Any:
    """Values that any solver takes: a square matrix is positive definite, and integers are valid indices."""
    in_memory = np.zeros([spec.shape[axis] for axis in spec.order], spec.dtype)
    axes = tuple(map(spec.order.index, range(len(spec.shape))))
    sample = in_memory.transpose(axes)
    if spec.dtype.kind in "fc":
        in_memory[...] = np.random.default_rng(0).random(in_memory.shape)
    if sample.ndim > 1 and (size := spec.shape[-1]) == spec.shape[-2]:
        sample[..., range(size), range(size)] = min(size + 1, 127) if spec.dtype.kind == "i" else size + 1
    if spec.device is Device.CPU:
        return sample
    return cuda.cupy().asarray(in_memory).transpose(axes)
