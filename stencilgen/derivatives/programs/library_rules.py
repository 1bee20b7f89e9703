"""The derivatives of the library calls that plans make: Fourier transforms, matrix products and solves.

A rule is a Python function on the call's arrays, and so is itself a library call. A complex array's shadow
holds the derivatives by its two parts, so a linear map transposes to its conjugate transpose.
"""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from stencilgen.derivatives.programs.shadows import Shadows
from stencilgen.derivatives.programs.writing import StepWriter
from stencilgen.ir.program import LibraryArray, LibraryCall, View

Invoke = Callable[[list[Any], list[Any]], None]
"""Fills targets from sources, as `LibraryCall.invoke` does."""

_TRANSFORMS = frozenset(f"{way}fft{rank}" for way in ("", "i", "r", "ir") for rank in ("", "2", "n"))
_PRODUCTS = frozenset({"matmul", "dot"})


def has_rules(call: LibraryCall) -> bool:
    arrays = [each for each in call.sources if isinstance(each, LibraryArray)]
    if len(arrays) != len(call.sources) or len(call.targets) != 1:
        return False
    if call.name in _TRANSFORMS:
        return len(arrays) == 1 and _transformed_axes(call) is not None
    ranks = [len(_shape(each)) for each in arrays]
    is_plain = len(getattr(call.invoke, "arguments", ())) == 2 and not getattr(call.invoke, "keywords", ())
    return call.name in (*_PRODUCTS, "solve") and is_plain and ranks in ([2, 2], [2, 1], [1, 2])


def write_tangent(call: LibraryCall, shadows: Shadows, writer: StepWriter) -> None:
    """The steps that follow the call, and set the tangent of its result."""
    (target,), sources = call.targets, _arrays(call)
    result = target._replace(view=shadows.view(target.view))
    writer.clear(result.view)
    for place, source in enumerate(sources):
        if shadows.has(source.view):
            given = [*sources, target, source._replace(view=shadows.view(source.view))]
            _add_result(call, _Tangent(call.name, call.invoke, place), given, result, writer)


def write_adjoint(
    call: LibraryCall, shadows: Shadows, writer: StepWriter, saved: Callable[[View], View]
) -> None:
    (target,), sources = call.targets, _arrays(call)
    seed = target._replace(view=shadows.view(target.view))
    for place, source in enumerate(sources):
        if not shadows.has(source.view):
            continue
        rule: Invoke
        if call.name in _TRANSFORMS:
            rule, given = _TransformAdjoint(call.name, *_transformed_axes(call) or ((), "")), [seed]
        else:
            rule = _MatrixAdjoint(call.name == "solve", place)
            given = [*(each._replace(view=saved(each.view)) for each in sources), seed]
        _add_result(call, rule, given, source._replace(view=shadows.view(source.view)), writer)
    writer.clear(seed.view)


def _add_result(
    call: LibraryCall, rule: Invoke, sources: Sequence[LibraryArray], target: LibraryArray, writer: StepWriter
) -> None:
    shape, dtype = target.view.shape, writer.dtype_of(target.view)
    share = target._replace(view=writer.allocator.dense(call.name, dtype, shape, range(len(shape), 0, -1)))
    name = f"{call.name}_derivative"
    writer.emit(LibraryCall(name, repr(rule), rule, tuple(sources), (share,), span=call.span))
    writer.add(target.view, share.view)


def _arrays(call: LibraryCall) -> list[LibraryArray]:
    return [each for each in call.sources if isinstance(each, LibraryArray)]


def _shape(array: LibraryArray) -> tuple[int, ...]:
    return array.view.shape[:-1] if array.is_complex else array.view.shape


def _module_of(array: Any) -> Any:
    return np if isinstance(array, np.ndarray) else sys.modules["cupy"]


def _transformed_axes(call: LibraryCall) -> tuple[tuple[int, ...], str] | None:
    """The axes and the norm of a Fourier transform, unless it crops or pads its input."""
    invocation: Any = call.invoke
    names = ("input", "n", "axis", "norm") if call.name.endswith("fft") else ("input", "s", "axes", "norm")
    specs = dict(zip(names, invocation.arguments, strict=False)) | dict(invocation.keywords)

    def value(spec: Any) -> Any:
        return (
            [value(each) for each in spec.items] if hasattr(spec, "items") else getattr(spec, "value", None)
        )

    before, after = _shape(_arrays(call)[0]), _shape(call.targets[0])
    axes, sizes = value(specs.get(names[2])), value(specs.get(names[1]))
    if axes is None:
        count = {"t": 1, "2": 2}.get(call.name[-1]) or (len(sizes) if sizes else len(before))
        axes = range(-count, 0)
    axes = tuple(axis % len(before) for axis in np.atleast_1d(axes).tolist())
    whole, halved = (after, before) if call.name.startswith("ir") else (before, after)
    expected = [
        size // 2 + 1 if axis == axes[-1] and "r" in call.name else size for axis, size in enumerate(whole)
    ]
    is_kept = list(halved) == expected and (
        sizes is None or np.atleast_1d(sizes).tolist() == [whole[n] for n in axes]
    )
    return (axes, value(specs.get("norm")) or "backward") if is_kept and len(set(axes)) == len(axes) else None


@dataclass(frozen=True)
class _Tangent:
    """Takes the call's sources, its result, and the tangent of the source in `place`."""

    name: str
    invoke: Invoke = field(repr=False)
    place: int

    def __call__(self, sources: list[Any], targets: list[Any]) -> None:
        *given, result, change = sources
        if self.name == "solve" and self.place == 0:
            self.invoke([given[0], -(change @ result)], targets)
        else:  # it is linear in this source
            self.invoke([*given[: self.place], change, *given[self.place + 1 :]], targets)


@dataclass(frozen=True)
class _MatrixAdjoint:
    """Takes both operands of a product or a solve, and the adjoint of its result."""

    is_solve: bool
    place: int

    def __call__(self, sources: list[Any], targets: list[Any]) -> None:
        (left, right, seed), (target,) = sources, targets
        left = left if left.ndim == 2 else left[None]
        right = right if right.ndim == 2 else right[:, None]
        seed = seed.reshape(left.shape[0], right.shape[1])
        if self.is_solve:
            solve = _module_of(seed).linalg.solve
            share = solve(left.conj().T, seed)
            share = share if self.place else -share @ solve(left, right).conj().T
        else:
            share = left.conj().T @ seed if self.place else seed @ right.conj().T
        _store(share.reshape(target.shape), target)


@dataclass(frozen=True)
class _TransformAdjoint:
    """Takes the adjoint of a Fourier transform's result, and transforms it the other way."""

    name: str
    axes: tuple[int, ...]
    norm: str

    def __call__(self, sources: list[Any], targets: list[Any]) -> None:
        (seed,), (target,) = sources, targets
        fft, last = _module_of(seed).fft, self.axes[-1]
        norm = {"backward": "forward", "forward": "backward"}.get(self.norm, self.norm)
        if self.name.startswith("ir"):  # each wave number stands for its negative too, if that is another
            share = fft.rfftn(seed, axes=self.axes, norm=norm)
            share[(*[slice(None)] * last, slice(1, (seed.shape[last] + 1) // 2))] *= 2
        else:
            sizes = [target.shape[axis] for axis in self.axes]
            share = (fft.fftn if self.name.startswith("i") else fft.ifftn)(seed, sizes, self.axes, norm)
        _store(share, target)


def _store(share: Any, target: Any) -> None:
    target[...] = share if target.dtype.kind == "c" else share.real
