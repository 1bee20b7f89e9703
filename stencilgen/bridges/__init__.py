"""Makes a stencil or a function a differentiable operation in PyTorch or in JAX, on their own arrays."""

from collections.abc import Callable
from typing import Any

from stencilgen.bridges.operations import Operation


def to_torch(function: Callable[..., Any], **placement: Any) -> Callable[..., Any]:
    """An operation on tensors, for `backward`. A stencil takes its `origin` and `domain` here."""
    from stencilgen.bridges.pytorch import torch_operation

    return torch_operation(Operation(function, placement))


def to_jax(function: Callable[..., Any], **placement: Any) -> Callable[..., Any]:
    """An operation on JAX's arrays, for `jit`, `grad` and `vjp`. A stencil takes its placement here."""
    from stencilgen.bridges.xla import jax_operation

    return jax_operation(Operation(function, placement))
