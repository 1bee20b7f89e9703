"""The bridge to PyTorch: an autograd function, whose tensors are shared through DLPack."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from stencilgen.api.derivatives import vjp
from stencilgen.bridges import captured
from stencilgen.bridges.operations import Operation
from stencilgen.runtime import cuda
from stencilgen.runtime.arrays.memory import is_plain_array


def torch_operation(operation: Operation) -> Callable[..., Any]:
    def apply(*arguments: Any) -> Any:
        is_wanted = torch.is_grad_enabled()
        places = [
            n for n, each in enumerate(arguments) if is_wanted and getattr(each, "requires_grad", False)
        ]
        return _Function.apply(operation, tuple(places), *arguments)

    return apply


class _Function(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, operation: Operation, places: tuple[int, ...], *arguments: Any) -> Any:
        arrays = list(map(_as_array, arguments))
        if places:
            function = functools.partial(captured.results_of, operation.function)
            results, context.pull_back = vjp(function, *arrays, argnums=places)
        else:
            results = operation.run(captured.results_of, *arrays)
        context.places, context.count = places, len(arguments)
        context.is_single = not isinstance(results, tuple | list)
        tensors = tuple(map(_as_tensor, [results] if context.is_single else results))
        context.mark_non_differentiable(*(each for each in tensors if not each.is_floating_point()))
        return tensors[0] if context.is_single else tensors

    @staticmethod
    @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator]
    def backward(context: Any, *cotangents: Any) -> Any:
        given = [
            _as_array(each) if each is not None and each.is_floating_point() else None for each in cotangents
        ]
        found = dict(
            zip(context.places, context.pull_back(given[0] if context.is_single else given), strict=True)
        )
        return None, None, *(_as_tensor(found[n]) if n in found else None for n in range(context.count))


def _as_array(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    return cuda.cupy().from_dlpack(value.detach()) if value.is_cuda else value.detach().numpy()


def _as_tensor(value: Any) -> Any:
    if not is_plain_array(value):
        return torch.from_numpy(np.array(value))
    # A tensor has no negative strides.
    return torch.from_dlpack(value.copy() if min(value.strides, default=0) < 0 else value)
