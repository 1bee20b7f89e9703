"""Keeps the state of one of NumPy's random generators in an array, and draws from that."""

import functools
import pickle
from collections.abc import Callable
from typing import Any

import numpy as np

from stencilgen.errors import DerivativeError

_BYTES = 4096
"""Hold the largest state, which is that of MT19937."""


def new_array(generator: Any) -> Any:
    """`generator` tells it from the guards' other arrays."""
    return np.zeros(_BYTES, np.int8)


def load(generator: Any, array: Any) -> None:
    is_legacy = isinstance(generator, np.random.RandomState)
    state = generator.get_state(legacy=False) if is_legacy else generator.bit_generator.state
    array[:] = np.frombuffer(pickle.dumps(state).ljust(_BYTES, b"\0"), np.int8)


def advance(generator: Any, before: Any, after: Any) -> None:
    """Has the generator itself follow a draw."""
    load(generator, now := new_array(generator))
    if not np.array_equal(now, before):
        hint = "Give the callback, or the other object with this stream, a generator of its own."
        raise DerivativeError("other code has drawn from this generator within the derivative", hint=hint)
    _set(generator, pickle.loads(after.tobytes()))


@functools.cache
def drawing(kind: Any, name: str) -> Callable[..., Any]:
    """The function that takes a state and a method's arguments, and gives the draw and the next state."""

    def draw(array: Any, /, *arguments: Any, **keywords: Any) -> tuple[Any, Any]:
        state = pickle.loads(array.tobytes()) if array.any() else None  # a trial's is empty
        generator = kind(getattr(np.random, state["bit_generator"] if state else "PCG64")(0))
        if state:
            _set(generator, state)
        values = np.atleast_1d(getattr(generator, name)(*arguments, **keywords))
        load(generator, after := new_array(generator))
        return values, after

    draw.__name__ = name
    return draw


def _set(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.RandomState):
        generator.set_state(state)
    else:
        generator.bit_generator.state = state
