"""The bridge to JAX: a `custom_vjp`, whose plans read and write XLA's own buffers."""

import functools
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import jax
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

from stencilgen.bridges import captured
from stencilgen.bridges.operations import Operation, ResultTypes
from stencilgen.errors import GTError
from stencilgen.runtime import cuda

_DLPACK_CPU = 1


def jax_operation(operation: Operation) -> Callable[..., Any]:
    @functools.lru_cache(maxsize=64)
    def for_signature(signature: tuple[Any, ...]) -> Callable[..., Any]:
        return _Signature(operation, signature).differentiable()

    def apply(*arguments: Any) -> Any:
        is_array = [isinstance(each, jax.Array | np.ndarray) for each in arguments]
        arrays = [jax.numpy.asarray(each) for each, is_one in zip(arguments, is_array, strict=True) if is_one]
        types = (jax.ShapeDtypeStruct(each.shape, each.dtype) for each in arrays)
        pairs = zip(arguments, is_array, strict=True)
        signature: tuple[Any, ...] = tuple(next(types) if is_one else (type(x), x) for x, is_one in pairs)
        return for_signature(signature)(*arrays)

    return apply


class _Signature:
    """The operation for arrays of some shapes and types. Any other argument is a constant, with its type."""

    def __init__(self, operation: Operation, signature: Sequence[Any]) -> None:
        self._operation, self._signature = operation, signature
        self._types = [each for each in signature if isinstance(each, jax.ShapeDtypeStruct)]
        # A tracer does not tell its device, and a stencil takes the arrays of only one.
        try:
            self._results = self._result_types(np)
        except GTError:
            if jax.default_backend() != "gpu":
                raise
            self._results = self._result_types(cuda.cupy())

    def _result_types(self, module: Any) -> ResultTypes:
        samples = [module.empty(each.shape, each.dtype) for each in self._types]
        return self._operation.result_types(self._arguments(samples))

    def _arguments(self, arrays: Sequence[Any]) -> list[Any]:
        left = iter(arrays)
        return [next(left) if isinstance(each, jax.ShapeDtypeStruct) else each[1] for each in self._signature]

    def differentiable(self) -> Callable[..., Any]:
        function = jax.custom_vjp(self._call)
        function.defvjp(self._forward, self._backward, symbolic_zeros=True)
        compiled: Callable[..., Any] = jax.jit(function)
        return compiled

    def _call(self, *arrays: Any) -> Any:
        def run(targets: Sequence[Any], *given: Any) -> None:
            self._operation.run(captured.store_results, self._arguments(given), targets)

        results = _in_place(run, [jax.ShapeDtypeStruct(*each) for each in self._results.arrays])(*arrays)
        return tuple(results) if self._results.kind else results[0]

    def _forward(self, *primals: Any) -> tuple[Any, Any]:
        """Keeps only the arguments, as JAX's residuals are arrays. None marks those that are not varied."""
        arrays = [each.value for each in primals]
        return self._call(*arrays), (arrays, [() if each.perturbed else None for each in primals])

    def _backward(self, residuals: Any, cotangent: Any) -> tuple[Any, ...]:
        arrays, marks = residuals
        varied = [n for n, mark in enumerate(marks) if mark is not None and arrays[n].dtype.kind == "f"]
        numbers = self._arguments(range(len(arrays)))
        is_array = [isinstance(each, jax.ShapeDtypeStruct) for each in self._signature]
        places = tuple(place for place, n in enumerate(numbers) if is_array[place] and n in varied)
        given = cotangent if self._results.kind else [cotangent]
        seeds = [None if isinstance(each, jax.custom_derivatives.SymbolicZero) else each for each in given]

        def run(targets: Sequence[Any], given: Sequence[Any], seeds: Sequence[Any]) -> None:
            parts = self._arguments(given), places, seeds if self._results.kind else seeds[0]
            self._operation.run(captured.store_cotangents, *parts, targets)

        found = _in_place(run, [self._types[n] for n in varied])(arrays, seeds)
        cotangents = dict(zip(varied, found, strict=True))
        return tuple(cotangents.get(n) for n in range(len(arrays)))


def _in_place(run: Callable[..., None], types: Sequence[Any]) -> Any:
    """An operation of XLA's that calls `run(results, *arguments)` on views of its own buffers."""

    def callback(context: Any, *buffers: Any) -> None:
        kind, number = jax.tree.leaves(buffers)[0].__dlpack_device__()
        if kind == _DLPACK_CPU:
            return run(*jax.tree.map(np.asarray, buffers))
        cupy, stream = cuda.cupy(), SimpleNamespace(__cuda_stream__=lambda: (0, context.stream))
        with cupy.cuda.Device(number), cupy.cuda.Stream.from_external(stream):
            return run(*jax.tree.map(cupy.asarray, buffers))

    return buffer_callback(callback, types, vmap_method="sequential")
