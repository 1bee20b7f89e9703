"""Rules for products of matrices and tensors, and for functions that only move elements."""

import string
from collections.abc import Sequence
from typing import Any

import numpy as np

from stencilgen.derivatives.library.jacobians import Call, Jacobian, Rule, gathered, require, summed_to

_LETTERS = string.ascii_letters


def _contraction(
    call: Call, operands: Sequence[Any], place: int, inputs: Sequence[str], output: str
) -> Jacobian:
    """That of `einsum` by one operand, with a letter for every axis."""
    xp, own, shape = call.xp, inputs[place], operands[place].shape
    sizes: dict[str, int] = {}
    for letters, operand in zip(inputs, operands, strict=True):
        sizes |= {x: max(size, sizes.get(x, 1)) for x, size in zip(letters, operand.shape, strict=True)}
    others = [n for n in range(len(operands)) if n != place]
    given, distinct = ",".join([*(inputs[n] for n in others), output]), list(dict.fromkeys(own))
    subscripts = given + "->" + "".join(x for x in distinct if x in given)

    def transposed(seed: Any) -> Any:
        factors = [*((1.0 * operands[n]).conj() for n in others), seed.reshape([sizes[x] for x in output])]
        share = xp.asarray(xp.einsum(subscripts, *factors, optimize=True))
        share = share[(*(slice(None) if x in given else None for x in distinct), ...)]
        share = summed_to(xp, share, tuple(shape[own.index(x)] for x in distinct))
        if len(distinct) == len(own):
            return share
        whole, grids = xp.zeros(shape, share.dtype), xp.indices(share.shape)
        whole[tuple(grids[distinct.index(x)] for x in own)] = share
        return whole

    return Jacobian(transposed)


def _einsum(call: Call, subscripts: Any, /, *operands: Any, optimize: Any = False) -> Jacobian:
    require(isinstance(subscripts, str), "subscripts that are no string")
    place, arrays = call.which(*operands), list(map(call.xp.asarray, operands))
    text, arrow, output = subscripts.replace(" ", "").partition("->")
    inputs, spare = text.split(","), "".join(x for x in _LETTERS if x not in subscripts)
    counts = [array.ndim - len(each.replace("...", "")) for each, array in zip(inputs, arrays, strict=True)]
    if not arrow:
        output = "..." + "".join(sorted(x for x in text if x.isalpha() and text.count(x) == 1))
    inputs = [each.replace("...", spare[:count][::-1]) for each, count in zip(inputs, counts, strict=True)]
    return _contraction(call, arrays, place, inputs, output.replace("...", spare[: max(counts)][::-1]))


def _tensordot(call: Call, a: Any, b: Any, axes: Any = 2) -> Jacobian:
    place, a, b = call.which(a, b), call.xp.asarray(a), call.xp.asarray(b)
    pairs = (range(-axes, 0), range(axes)) if isinstance(axes, int | np.integer) else map(np.atleast_1d, axes)
    left, right = _LETTERS[: a.ndim], list(_LETTERS[a.ndim : a.ndim + b.ndim])
    for own, other in zip(*pairs, strict=True) if a.ndim and b.ndim else ():
        right[other] = left[own]
    both = left + "".join(right)
    output = "".join(x for x in both if both.count(x) == 1)
    return _contraction(call, [a, b], place, [left, "".join(right)], output)


def _dot(call: Call, a: Any, b: Any) -> Jacobian:
    return _tensordot(call, a, b, (-1, -2 if call.xp.ndim(b) > 1 and call.name == "dot" else -1))


def _kron(call: Call, a: Any, b: Any) -> Jacobian:
    place, arrays, rank = call.which(a, b), map(call.xp.asarray, (a, b)), len(call.result_shape)
    operands = [each.reshape((1,) * (rank - each.ndim) + each.shape) for each in arrays]
    inputs = _LETTERS[: 2 * rank : 2], _LETTERS[1 : 2 * rank : 2]
    return _contraction(call, operands, place, inputs, _LETTERS[: 2 * rank])


def _matmul(call: Call, a: Any, b: Any, /) -> Jacobian:
    xp, place = call.xp, call.which(a, b)
    left, right = xp.atleast_2d(xp.asarray(a)), xp.asarray(b)
    right = right if right.ndim > 1 else right[:, None]

    def transposed(seed: Any) -> Any:
        stack = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
        seed = seed.reshape(*stack, left.shape[-2], right.shape[-1])
        share = conjugate_transpose(left) @ seed if place else seed @ conjugate_transpose(right)
        return summed_to(xp, share, (left, right)[place].shape)

    return Jacobian(transposed)


def conjugate_transpose(matrices: Any) -> Any:
    return matrices.conj().swapaxes(-1, -2)


def _vdot(call: Call, a: Any, b: Any, /) -> Jacobian:
    if call.which(a, b):
        return Jacobian(lambda seed: seed * call.xp.asarray(a))
    return Jacobian(lambda seed: seed.conj() * call.xp.asarray(b))


def _cross(call: Call, a: Any, b: Any, *, axis: int = -1) -> Jacobian:
    xp, place = call.xp, call.which(a, b)
    left, right = (xp.moveaxis(xp.asarray(each), axis, -1) for each in (a, b))
    require(left.shape[-1] == right.shape[-1] == 3, "vectors with two components")

    def transposed(seed: Any) -> Any:
        seed = xp.moveaxis(seed, axis, -1)
        share = xp.cross(seed, left.conj()) if place else xp.cross(right.conj(), seed)
        return xp.moveaxis(summed_to(xp, share, (left, right)[place].shape), -1, axis)

    return Jacobian(transposed)


def _trace(call: Call, a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Jacobian:
    call.which(a)
    xp, places = call.xp, call.places().diagonal(offset, axis1, axis2)
    diagonal = gathered(xp, a.shape, [(places, 1)])
    return Jacobian(lambda seed: diagonal.transposed(xp.broadcast_to(seed[..., None], places.shape)))


def _moved(call: Call, *arguments: Any, **keywords: Any) -> Jacobian:
    """The function itself shows where each element goes, and which places it fills with zeros."""
    numbers = call.again(call.places() + 1)
    return gathered(call.xp, call.varied.shape, [(call.xp.maximum(numbers - 1, 0), numbers > 0)]).linear()


def _outer(call: Call, a: Any, b: Any) -> Jacobian:
    vectors = [call.xp.asarray(each).ravel() for each in (a, b)]
    return _contraction(call, vectors, call.which(a, b), "ij", "ij")


RULES: dict[str, Rule] = {
    "einsum": _einsum,
    "tensordot": _tensordot,
    "dot": _dot,
    "inner": _dot,
    "outer": _outer,
    "kron": _kron,
    "matmul": _matmul,
    "vdot": _vdot,
    "cross": _cross,
    "trace": _trace,
    **dict.fromkeys(("fftshift", "ifftshift", "triu", "tril", "diag"), _moved),
}
