"""Captures draws from NumPy's random generators. The plan calls the generator, so the stream is the same."""

from typing import Any

import numpy as np

from stencilgen.ir.modes import Device
from stencilgen.ir.types import DType
from stencilgen.programs.capture import heap, output, regions
from stencilgen.programs.capture.handlers import generator_states, library_calls
from stencilgen.programs.capture.ndarrays import arrays
from stencilgen.programs.capture.numbers import scalars
from stencilgen.programs.capture.trace import Trace
from stencilgen.programs.capture.values import Number, Object, Unsupported, Value

_DRAWS = """
    random random_sample rand randn standard_normal normal uniform integers randint choice
    exponential standard_exponential lognormal gamma poisson binomial
"""
_KINDS = ("Generator", "RandomState")
"""By their names, so that only a model that uses `numpy.random` imports it."""


def is_draw(generator: object, name: str) -> bool:
    """Whether this is one of the methods that are captured."""
    kind = type(generator)
    is_generator = kind.__name__ in _KINDS and kind is getattr(np.random, kind.__name__)
    return is_generator and name in _DRAWS.split() and hasattr(generator, name)


def draw(
    trace: Trace, generator: Value, name: str, arguments: list[Value], keywords: dict[str, Value]
) -> Value:
    """`generator.name(*arguments, **keywords)`. A trial with another generator tells the result's shape."""
    if not output.can_call_back(trace):
        raise Unsupported(f"it calls `{name}`, and no plan for a bundle or a grid can")
    regions.require_unnoticed(trace, (Exception,), f"`{name}`")
    given = [_operand(trace, each) for each in arguments]
    named = {key: _operand(trace, each) for key, each in keywords.items()}
    samples = list(map(_sample, given)), {key: _sample(each) for key, each in named.items()}
    trial = heap.constant_call(generator_states.try_out, type(generator.value), name, *samples)

    shape, dtype = np.shape(trial), DType.of(np.asarray(trial).dtype)
    is_number = type(trial) in scalars.CASTS
    if dtype is None or not (is_number or 0 < len(shape) <= heap.MOST_DIMENSIONS):
        raise Unsupported(f"`{name}` gives what a program cannot hold")
    if trace.derivatives:
        target = _repeatable(trace, generator, name, given, named)
    else:
        target = arrays.allocate(trace, name, dtype, shape or (1,), range(len(shape) or 1), Device.CPU)
        arrays.writable(trace, target)
        call = _fill, (target, generator, name, *given), tuple(named.items())
        output.call_back(trace, name, call, written=[target])
    return scalars.apply(trace, type(trial), [arrays.get_item(trace, target, 0)]) if is_number else target


def _repeatable(
    trace: Trace, generator: Object, name: str, given: list[Value], named: dict[str, Value]
) -> Value:
    """A draw that a reversed loop can make again: a function of an array with the generator's state."""
    guards = trace.guards
    guards.unwatch(*(read := ("{}({})", generator_states.new_array, generator)))
    state = trace.generator_states[generator] = heap.adopt(trace, guards.read(*read, name="state"))
    target, after = library_calls.call(
        trace, generator_states.drawing(generator.value.__class__, name), [state, *given], named
    )
    call = generator_states.advance, (generator, state, after), ()
    output.call_back(trace, name, call, read=[state, after])
    arrays.assign(trace, state, after)
    return target


def load_states(trace: Trace) -> None:
    """The steps with which a derivative begins, for the generators that it has drawn from."""
    for generator, state in trace.generator_states.items():
        arrays.writable(trace, state)
        output.call_back(trace, "get_state", (generator_states.load, (generator, state), ()), written=[state])
    trace.generator_states.clear()


def _operand(trace: Trace, value: Value) -> Value:
    """What the plan passes for an argument. Only a float may change, since an integer may be a size."""
    if scalars.is_number(value) and scalars.kind_of(value)[0].is_float:
        return value
    return heap.flat(trace, value)


def _sample(value: Value) -> Any:
    return 1.0 if isinstance(value, Number) else value.value if isinstance(value, Object) else value


def _fill(target: Any, generator: Any, name: str, /, *arguments: Any, **keywords: Any) -> None:
    target[...] = getattr(generator, name)(*arguments, **keywords)
