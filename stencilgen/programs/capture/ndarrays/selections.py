"""Captures what a mask picks from an array.

How many elements that is depends on the data, so they are never packed. Arithmetic runs on the whole array,
and a store or a reduction then applies the mask.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from stencilgen.ir import build, views
from stencilgen.ir.nodes import Expr
from stencilgen.ir.types import DType, Op
from stencilgen.programs.arrays import expressions
from stencilgen.programs.arrays.expressions import Shape
from stencilgen.programs.capture.ndarrays import arrays, elementwise, facts, reading
from stencilgen.programs.capture.numbers import scalars
from stencilgen.programs.capture.trace import Trace
from stencilgen.programs.capture.values import Array, Flavour, Mask, Selection, Unsupported, Value


def select(trace: Trace, array: Array, mask: Array, axis: int) -> Selection:
    """`array[mask]`, where the mask stands for the axes from `axis` on."""
    return Selection(arrays.snapshot(trace, array), _held(trace, mask), axis)


def nonzero(trace: Trace, a: Value) -> tuple[Selection, ...]:
    shape, device = arrays.required(a).view.shape, arrays.device_of(trace, a)
    if not shape:
        raise Unsupported("it raises ValueError")
    is_mask = arrays.dtype_of(trace, a) is DType.BOOL
    mask = _held(trace, a if is_mask else elementwise.convert(trace, a, DType.BOOL))
    result = []
    for axis in range(len(shape)):
        indices = arrays.computed(trace, "index", expressions.position(axis), shape, device)
        facts.remember(trace, indices, (mask, indices.view), _Indices(axis))
        result.append(Selection(indices, mask, 0))
    return tuple(result)


class _Indices(NamedTuple):
    """The fact that an array holds the index of each element along this axis."""

    axis: int


def are_from_nonzero(trace: Trace, values: Sequence[Value], mask: Mask) -> bool:
    """Whether these are all that `nonzero` has given for a mask, in order, and have not been written."""
    if not all(isinstance(each, Selection) and each.mask is mask for each in values):
        return False
    found = [facts.recall(trace, each.data, (mask, each.data.view)) for each in values]
    return found == list(map(_Indices, range(len(mask.array.view.shape))))


def _held(trace: Trace, mask: Array) -> Mask:
    """The mask as it is now, with what shows that another is the same."""
    mask = arrays.direct(trace, mask)
    if (content := facts.recall(trace, mask, "content")) is None:
        facts.remember(trace, mask, "content", content := object())
    formula = reading.expression_of(trace, mask, inlines=True)
    return Mask(arrays.snapshot(trace, mask), (content, mask.view), formula, trace.moment())


def _is_same(trace: Trace, first: Mask, second: Mask) -> bool:
    """Whether they are one array that has not been written since, or one formula of such arrays."""
    is_copy = first.source[1] == second.array.view or second.source[1] == first.array.view
    if is_copy or first.source == second.source:
        return True
    is_same_formula = (first.formula, first.array.view.shape) == (second.formula, second.array.view.shape)
    return is_same_formula and all(trace.is_unchanged_since(each.moment) for each in (first, second))


def _trailing(selection: Selection) -> int:
    """How many axes follow those of the mask."""
    return len(selection.data.view.shape) - selection.axis - len(selection.mask.array.view.shape)


def is_vector(selection: Selection) -> bool:
    return selection.data.view.shape == selection.mask.array.view.shape


def _broadcasts_with(selection: Selection, shape: Shape) -> bool:
    """Whether an array repeats along the axis whose length the mask decides."""
    place = len(shape) - _trailing(selection) - 1
    return place < 0 or (len(selection.mask.array.view.shape) == 1 and shape[place] == 1)


def _whole_operands(trace: Trace, model: Selection, operands: Sequence[Value]) -> list[Value]:
    """The operands with all their elements, if they line up with what `model` picks."""
    for each in operands:
        if isinstance(each, Selection):
            if _trailing(each) != _trailing(model) or not _is_same(trace, each.mask, model.mask):
                raise Unsupported("it combines what different masks have picked")
        elif isinstance(each, Array) and not _broadcasts_with(model, each.view.shape):
            raise Unsupported(
                "it combines an array with what a mask has picked, whose length depends on the data"
            )
    return [each.data if isinstance(each, Selection) else each for each in operands]


def is_among(operands: Sequence[Value]) -> bool:
    return any(isinstance(each, Selection) for each in operands)


def mapped(trace: Trace, function: Callable[[list[Value]], Value], operands: Sequence[Value]) -> Selection:
    """An elementwise function, of selections among other operands."""
    given = [each for each in operands if isinstance(each, Selection)]
    model = max(given, key=lambda each: each.axis)
    failures, changes = len(trace.failures), trace.changes
    result = function(_whole_operands(trace, model, operands))
    # A check or a write would also take in the elements that the mask has left out.
    if not isinstance(result, Array) or len(trace.failures) > failures or trace.changes > changes:
        raise Unsupported("it may raise or write, which is not captured for what a mask has picked")
    axis = model.axis + len(result.view.shape) - len(model.data.view.shape)
    return next((each for each in given if each.data is result), Selection(result, model.mask, axis))


def call(
    trace: Trace,
    function: Callable[[list[Value], dict[str, Value]], Value],
    arguments: Sequence[Value],
    keywords: dict[str, Value],
) -> Selection:
    """The same for a function that takes a call's arguments and keywords."""
    count = len(arguments)

    def on_whole(whole: list[Value]) -> Value:
        return function(whole[:count], dict(zip(keywords, whole[count:], strict=True)))

    return mapped(trace, on_whole, [*arguments, *keywords.values()])


def operate(trace: Trace, function: Any, operands: Sequence[Value]) -> Value:
    """`elementwise.operate`, which also takes selections."""
    if not is_among(operands):
        return elementwise.operate(trace, function, operands)
    return mapped(trace, lambda whole: elementwise.operate(trace, function, whole), operands)


def update(trace: Trace, function: Any, target: Selection, value: Value) -> Selection:
    """`target += value`, and the like."""
    result = operate(trace, function, [target, value])
    given, wanted = (arrays.dtype_of(trace, each.data).numpy for each in (result, target))
    if not np.can_cast(given, wanted, "same_kind"):
        raise Unsupported("it raises TypeError")
    store(trace, target, result)
    return target


def assign(trace: Trace, target: Array, mask: Array, axis: int, value: Value) -> None:
    """`target[mask] = value`"""
    store(trace, Selection(target, _held(trace, mask), axis), value)


def store(trace: Trace, model: Selection, value: Value) -> None:
    """Changes the elements of a selection's `data` that its mask picks."""
    target = model.data
    shape, dtype = target.view.shape, arrays.dtype_of(trace, target)
    (whole,) = _whole_operands(trace, model, [value])
    new = arrays.source_for(trace, None, whole, shape, dtype, inlines=isinstance(value, Selection))
    chosen = build.select(
        _mask_over(trace, model), build.cast(new, dtype), reading.expression_of(trace, target)
    )
    order = arrays.order_of(trace, target.view)
    arrays.assign(
        trace, target, arrays.computed(trace, "where", chosen, shape, arrays.device_of(trace, target), order)
    )


def _mask_over(trace: Trace, selection: Selection) -> Expr:
    mask, shape = selection.mask.array, selection.data.view.shape
    padded = views.rearranged(mask.view, [*range(len(mask.view.shape)), *[None] * _trailing(selection)])
    return reading.over(trace, replace(mask, view=padded), shape, inlines=True)


def filled(trace: Trace, selection: Selection, op: Op, dtype: DType) -> Expr:
    """Over the whole array: what the mask picks, and elsewhere what leaves a reduction as it is."""
    value = build.cast(reading.expression_of(trace, selection.data, inlines=True), dtype)
    return build.select(_mask_over(trace, selection), value, build.neutral(op, dtype))


def size(trace: Trace, selection: Selection) -> Value:
    """How many elements there are, as one of Python's integers."""
    others = selection.data.view.size // max(selection.mask.array.view.size, 1)
    return scalars.apply(trace, operator.mul, [_count(trace, selection), others])


def shape_of(trace: Trace, selection: Selection) -> tuple[Value, ...]:
    shape: Shape = selection.data.view.shape
    return *shape[: selection.axis], _count(trace, selection), *shape[len(shape) - _trailing(selection) :]


def _count(trace: Trace, selection: Selection) -> Value:
    mask = selection.mask.array
    if not mask.view.size:
        return 0
    count = scalars.number(arrays.reduce(trace, Op.ADD, mask).atom, Flavour.PYTHON)
    trace.bounds[count.atom] = (0, mask.view.size)
    return count
